"""Finding where a tool's logged results hold their data, how they tell of failure, and whether they come in pages."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jevact_dsl.authoring.starter.names import identified_by, literal, member, word_set, words
from jevact_dsl.authoring.starter.shape_inference import Vocabulary, infer_shape
from jevact_dsl.conversation import Tool
from jevact_dsl.language import Type, argument_type, is_page_position, is_page_size

_HOLDERS = word_set("body data edges entries items nodes payload records response result results rows value values")
_FLAGS = word_set("ok success succeeded")
_GOOD = word_set("ok success succeeded successful")
_BAD = word_set("declined denied error fail failed failure forbidden invalid not_found rejected unauthorized")

_MORE_FLAGS = word_set("has_more has_next has_next_page is_truncated more truncated")
_CURSORS = word_set(
    "continuation_token cursor last_evaluated_key next next_cursor next_link next_marker next_offset next_page "
    "next_page_token next_page_url next_token next_url odata_next_link"
)
_PAGE_COUNTS = word_set("last_page num_pages page_count pages total_pages")
_TOTALS = word_set("total total_count total_items total_records total_results total_size")
_POSITIONS = word_set("current_page offset page page_number page_size per_page start_at")
_PAGING = _MORE_FLAGS | _CURSORS | _PAGE_COUNTS | _POSITIONS
_META_OBJECTS = word_set("links meta metadata page_info pagination paging response_metadata")
_META = word_set(
    "code count error errors jsonrpc limit message msg object prev previous request_id status status_code timestamp "
    "trace_id warnings"
)
_META |= _FLAGS | _PAGING | _TOTALS | _META_OBJECTS

FieldPath = tuple[str, ...]


class Sample(NamedTuple):
    """One logged call of a tool."""

    arguments: dict[str, Any]
    result: Any


class Envelope(NamedTuple):
    """The wrapper round the data in one tool's results, such as `{"ok": true, "data": ...}`."""

    samples: list[Sample]
    """Those that succeeded, each with only its data."""
    path: FieldPath
    """The fields that lead to the data."""
    success: dict[str, Any]
    """The field that tells of success, with its value."""
    failed_if: str | None
    more_if: str | None
    """Set if the data is one page of a list."""

    @property
    def data(self) -> str:
        return _at(self.path)

    def convention(self) -> dict[str, str]:
        """The tool's entry under `results`. A page is not unwrapped, since that would hide that it is one."""
        entry = {"failed_if": self.failed_if} if self.failed_if else {}
        return entry | ({"unwrap": self.data} if self.path and not self.more_if else {})

    def around(self, data: Any) -> Any:
        """A successful result with this data."""
        for name in reversed(self.path):
            data = {name: data}
        return self.success | data if self.path else data


def find_envelope(tool: Tool, samples: list[Sample], vocabulary: Vocabulary, *, is_read: bool) -> Envelope:
    success, failed_if = _sign_of_success([sample.result for sample in samples], is_read)
    samples = [sample for sample in samples if all(sample.result.get(k, v) == v for k, v in success.items())]
    arguments = argument_type(tool.usable_schema).fields
    takes_pages = is_read and any(is_page_position(name) or is_page_size(name) for name in arguments)
    path: FieldPath = ()
    meta: dict[FieldPath, list[Any]] = {}
    while all(isinstance(sample.result, dict) for sample in samples):
        results = [sample.result for sample in samples]
        for place, value in (found for result in results for found in _meta_fields(result, path)):
            meta.setdefault(place, []).append(value)
        is_page = takes_pages or any(_plain(place[-1]) in _PAGING for place in meta)
        holder = _holder(results, vocabulary, is_page=is_page, is_outermost=not path)
        if holder is None:
            break
        path += (holder,)
        samples = [Sample(given, result[holder]) for given, result in samples if result.get(holder) is not None]
    more_if = None
    if all(isinstance(sample.result, list) for sample in samples):
        more_if = _more_if(tool, path, meta, samples, takes_pages)
    elif any(_plain(place[-1]) in _MORE_FLAGS | _CURSORS for place in meta) and _hold_lists(samples):
        more_if = "true"
    return Envelope(samples, path, success, failed_if, more_if)


def _plain(name: str) -> str:
    return "_".join(words(name))


def _at(path: FieldPath) -> str:
    expression = "result"
    for name in path:
        expression = member(expression, name)
    return expression


def _hold_lists(samples: list[Sample]) -> bool:
    objects = [sample.result for sample in samples if isinstance(sample.result, dict)]
    return any(isinstance(value, list) for found in objects for value in found.values())


def _sign_of_success(results: list[Any], is_read: bool) -> tuple[dict[str, Any], str | None]:
    """The `status` of a payment is its data, so only a result with one field of data at most has such a sign."""
    if not all(isinstance(result, dict) for result in results):
        return {}, None
    for result in results:
        data = [result[name] for name in _data_fields(result)]
        if len(data) > 1 or any(not isinstance(value, dict | list | None) for value in data):
            return {}, None
    for name in dict.fromkeys(name for result in results for name in result):
        values = [result[name] for result in results if name in result]
        if name.lower() in _FLAGS and any(value is True for value in values):
            return {name: True}, f"{_at((name,))} == false"
        if name.lower() == "status" and (good := [value for value in values if str(value).lower() in _GOOD]):
            seen = {str(value).lower() for value in values}
            return {name: good[0]}, _status_test(f"lower({_at((name,))})", seen, is_read)
    return {}, None


def _status_test(status: str, seen: set[str], is_read: bool) -> str:
    good = sorted(seen & _GOOD)
    if is_read:
        return f"{status} not in [{', '.join(map(literal, good))}]"
    # Any other status, such as `pending`, leaves this unknown: the write counts for a limit, and is not `called`.
    verdicts = dict.fromkeys(good, "false") | dict.fromkeys(sorted(seen & _BAD | {"error", "failed"}), "true")
    return "{" + ", ".join(f"{literal(word)}: {fails}" for word, fails in verdicts.items()) + f"}}[{status}]"


def _data_fields(result: dict[str, Any]) -> list[str]:
    return [name for name in result if _plain(name) not in _META and not (name == "id" and "jsonrpc" in result)]


def _meta_fields(result: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    for name, value in result.items():
        if isinstance(value, dict) and _plain(name) in _META_OBJECTS:
            yield from _meta_fields(value, (*path, name))
        elif _plain(name) in _META:
            yield (*path, name), value


def _holder(results: list[dict[str, Any]], vocabulary: Vocabulary, *, is_page: bool, is_outermost: bool) -> str | None:
    """The one field that holds the data, if the rest is an envelope."""
    fields = list(dict.fromkeys(name for result in results for name in _data_fields(result)))
    shape = infer_shape(results, vocabulary)
    columns = {
        name: [result[name] for result in results if result.get(name) is not None]
        for name in fields
        # Any other key may be data, such as an id.
        if _plain(name) in _HOLDERS or (isinstance(shape, dict) and name in shape)
    }
    nested = [name for name, values in columns.items() if values and all(isinstance(v, dict | list) for v in values)]
    lists = [name for name in nested if isinstance(columns[name][0], list)]
    if is_page and len(lists) == 1:
        return lists[0]
    with_ids = [name for name in nested if any(map(_has_ids, columns[name]))]
    if fields == nested and len(fields) == 1:
        is_alone = all(len(result) == 1 for result in results)
        is_named_so = is_outermost and _plain(fields[0]) in _HOLDERS
        return fields[0] if with_ids or is_named_so or (is_alone and any(map(_is_a_page, columns[fields[0]]))) else None
    is_a_thing = any(identified_by(name) is not None for name in fields)
    return with_ids[0] if is_outermost and not is_a_thing and len(with_ids) == 1 else None


def _has_ids(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(identified_by(name) is not None for item in items if isinstance(item, dict) for name in item)


def _is_a_page(value: Any) -> bool:
    return isinstance(value, dict) and any(_plain(place[-1]) in _PAGING for place, _ in _meta_fields(value, ()))


def _pages_so_far(arguments: Type) -> str:
    for name, type_ in arguments.fields.items():
        if is_page_position(name) and "page" in name.lower() and type_.kind == "number":
            number = member("args", name)
            return f"{number} + 1" if arguments.defaults.get(name) == 0 else f"coalesce({number}, 1)"
    return "1"


def _more_if(
    tool: Tool, path: FieldPath, meta: dict[FieldPath, list[Any]], samples: list[Sample], takes_pages: bool
) -> str | None:
    """When a list may have more elements than the pages so far, or None if nothing shows that it comes in pages."""

    def place_of(names: frozenset[str]) -> str | None:
        return next((_at(place) for place in meta if _plain(place[-1]) in names), None)

    length, arguments = f"len({_at(path)})", argument_type(tool.usable_schema)
    # A `count` is the length of the page as often as that of the list.
    counts = [value for place in meta if _plain(place[-1]) == "count" for value in meta[place]]
    counts_all = any(count != len(sample.result) for count, sample in zip(counts, samples, strict=False))
    size = next(filter(is_page_size, arguments.fields), None)
    if flag := place_of(_MORE_FLAGS):
        test = f"{flag} != false"
    elif cursor := place_of(_CURSORS):
        test = f"coalesce({cursor}, '') != ''"
    elif pages := place_of(_PAGE_COUNTS):
        test = f"{pages} > {_pages_so_far(arguments)}"
    elif total := place_of(_TOTALS) or (place_of(word_set("count")) if counts_all else None):
        test = f"0 < {length} < {total}"  # A longer list ends with an empty page.
    elif takes_pages and size and arguments.fields[size].kind == "number":
        test = f"{length} >= coalesce({member('args', size)}, 1)"
    elif takes_pages or place_of(_POSITIONS):
        test = f"{length} > 0"
    else:
        return None
    return test
