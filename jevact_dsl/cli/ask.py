"""`jevact ask`: put `/v1/systemone` requests to an engine."""

from codecs import BOM_UTF8
from contextlib import closing

import click

from jevact_dsl import limits
from jevact_dsl.cli.judge_options import engine_option
from jevact_dsl.cli.output import format_option, say_json, warn
from jevact_dsl.errors import EngineError, InputError, JevactError
from jevact_dsl.files import parse_json, read_bytes
from jevact_dsl.judge import Judge
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.judge.systemone import read_request


@click.command("ask")
@click.argument("requests")
@engine_option
@click.option("--record", metavar="FILE", help="Save the answers, for --engine recorded:FILE.")
@format_option
def command(requests: str, engine: str | None, record: str | None, as_json: bool) -> None:
    """Put /v1/systemone requests to an engine.

    REQUESTS (or - for standard input) holds one JSON body a line, or a single body over several lines. The replies
    are JSON in either format, one a line and unrounded. A request that fails is reported on stderr and has no reply.
    """
    bodies = _numbered_bodies(read_bytes(requests, limits.JSON_BYTES))
    if not bodies:
        raise InputError(f"{requests} holds no request")
    judge = load_judge(engine, default="small")
    if not judge.scopes:
        raise EngineError(f"the engine {judge.name} answers no questions")
    with closing(Recorder(judge, record) if record else judge) as judge:
        exit_code = max(_answer(judge, body, f"{requests}, line {number}") for number, body in bodies)
    raise SystemExit(exit_code)


def _numbered_bodies(data: bytes) -> list[tuple[int, bytes]]:
    data = data.removeprefix(BOM_UTF8)
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]
    if lines and not lines[0][1].rstrip().endswith(b"}") and not any(line.startswith(b"{") for _, line in lines[1:]):
        return [(lines[0][0], data)]
    return lines


def _answer(judge: Judge, body: bytes, place: str) -> int:
    try:
        if len(body) > limits.REQUEST_BYTES:
            raise InputError(f"the request is larger than the limit of {limits.REQUEST_BYTES // limits.MEBIBYTE} MiB")
        request = read_request(parse_json(body, "the request"))
        say_json(request.reply_body(judge.answer(request.state, request.questions), judge.name), indent=None)
    except JevactError as error:
        warn(f"error: {place}: {error}")
        return error.exit_code
    return 0
