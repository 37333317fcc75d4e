"""English plurals, for matching the words in the names of tools and fields."""

# Most words that end so are singular, as `status` and `analysis` are.
_ODD_PLURALS = {"apis", "cpus", "emojis", "gpus", "kpis", "menus", "skus", "taxis", "uris", "wikis"}


def singular(word: str) -> str:
    if len(word) > 4 and word.endswith("ies"):
        return word.removesuffix("ies") + "y"
    if word.endswith(("sses", "ches", "shes", "xes")):
        return word.removesuffix("es")
    is_singular = len(word) < 3 or (word.endswith(("ss", "is", "us")) and word not in _ODD_PLURALS)
    return word if is_singular else word.removesuffix("s")
