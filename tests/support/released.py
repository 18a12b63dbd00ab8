"""The JSON of every command, in a form that can be compared between releases."""

import json

from tests.support.faults import plugin_file, residual_model, wrong_slope
from tests.support.files import command, parse, save

#: The keys of these objects are the model's names.
_BY_NAME = ("shapes", "values", "attributes")


def keys(data, path=""):
    """The path of each key, at any depth."""
    if isinstance(data, list):
        return {found for item in data for found in keys(item, path)}
    if not isinstance(data, dict) or (path.endswith(_BY_NAME) and "min" not in data):
        return set()
    paths = {f"{path}/{key}": item for key, item in data.items()}
    return set(paths).union(*(keys(item, inner) for inner, item in paths.items()))


def json_reports(folder):
    good = save(residual_model(), folder)
    noted = save(parse("(int16[2] x) => (y) { y = Identity(x) }"), folder, "noted.onnx")
    refused = save(parse("(float[2] x) => (y) { y = my.Op(x) }"), folder, "refused.onnx")
    commands = {
        "convert": ["convert", good],
        "convert several": ["convert", noted, refused],
        "convert wrongly": ["convert", good, "--plugin", plugin_file(folder, wrong_slope)],
        "verify": ["verify", good, folder / "none.engine"],
        "check": ["check", refused],
        "inspect": ["inspect", good],
        "ops": ["ops"],
    }
    return {name: json.loads(command(*args, "--json").stdout) for name, args in commands.items()}
