"""Writes `docs/api.md` from the docstrings of the public API: `python docs/make_api_page.py`."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "estimator_kit"
INTRODUCTION = """# Python API

Generated from docstrings by `docs/make_api_page.py`. Names that begin with `kit.` come from
`import estimator_kit as kit`. Take TensorFlow and Keras 2 from `from estimator_kit.compat import keras, tf`.
[Adding a model](adding-a-model.md) and [adding a data class](adding-a-data-class.md) show these parts at work.
"""
SECTIONS = {
    "Verbs": {
        "jobs.train": ["train", "build"],
        "jobs.evaluate": ["evaluate"],
        "jobs.export": ["export"],
        "jobs.predict": ["predict"],
        "jobs.average": ["average"],
        "training.manager": ["Result"],
        "experiment.predictor": ["Predictor"],
        "jobs.conformance": ["check_conformance"],
        "errors": ["UserError"],
    },
    "Models": {
        "registry": ["register"],
        "model_fns.base": ["Model", "Accepts", "ExportSpec"],
        "optimization.loss": ["Loss"],
    },
    "Networks": {
        "networks.scope": ["Scope", "normal", "constant"],
        "networks.encoder": ["Encoder"],
        "networks.keras_models": ["call_keras"],
        "networks.layers": [
            *("conv", "depthwise_conv", "conv_norm_relu", "dense", "batch_norm", "layer_norm", "dropout", "upsample"),
            "dimensions",
        ],
    },
    "Metrics": {"metrics.base": ["Metric", "MeanOverExamples", "Run", "Table", "Gallery"]},
    "Data": {
        "inputs.base": ["Data", "Prepared"],
        "inputs.holdout": ["HoldoutData"],
        "inputs.source": ["Source"],
        "inputs.formats.images": ["read_image", "decode_image", "page_count", "read_raster"],
        "transforms.base": ["Transform"],
    },
}
"""The documented names by section, and by the module that defines them."""
Definition = ast.FunctionDef | ast.ClassDef


def page() -> str:
    """Returns the whole page."""
    top_level = (PACKAGE / "__init__.py").read_text()
    parts = [INTRODUCTION]
    for title, modules in SECTIONS.items():
        parts.append(f"## {title}\n")
        for module, names in modules.items():
            tree = ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_text())
            definitions = {node.name: node for node in tree.body if isinstance(node, Definition)}
            for name in names:
                owner = "kit" if f'"{name}"' in top_level else f"estimator_kit.{module}"
                parts += [f"### `{owner}.{name}`\n", *describe(definitions[name])]
    return "\n".join(parts)


def describe(node: Definition) -> Iterator[str]:
    """Yields the paragraphs about a function, or about a class and its documented members."""
    if isinstance(node, ast.FunctionDef):
        yield f"`{signature(node)}`\n"
    yield as_markdown(ast.get_docstring(node) or "") + "\n"
    if isinstance(node, ast.ClassDef) and (items := list(members(node))):
        yield "".join(f"- `{name}`: {indent(as_markdown(text)).lstrip()}\n" for name, text in items)


def members(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yields the declaration and the docstring of each method and attribute that has one."""
    for member, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(member, ast.FunctionDef) and not re.match("_[a-z]", member.name) and ast.get_docstring(member):
            is_property = any(ast.unparse(each).endswith("property") for each in member.decorator_list)
            yield member.name if is_property else signature(member), ast.get_docstring(member) or ""
        elif isinstance(member, ast.AnnAssign) and isinstance(following, ast.Expr):
            default = f" = {ast.unparse(member.value)}" if isinstance(member.value, ast.Constant | ast.Tuple) else ""
            yield ast.unparse(member.target) + default, inspect.cleandoc(ast.literal_eval(following.value))


def signature(function: ast.FunctionDef) -> str:
    """Returns a function's name and parameters, without `self` and annotations."""
    parameters = function.args
    parameters.args = [each for each in parameters.args if each.arg != "self"]
    for each in filter(None, [*parameters.args, *parameters.kwonlyargs, parameters.vararg, parameters.kwarg]):
        each.annotation = None
    return f"{function.name}({ast.unparse(parameters)})"


def as_markdown(docstring: str) -> str:
    """Turns the sections of a Google-style docstring into lists and paragraphs."""
    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"^(Returns|Raises):\n {4}", r"*\1* ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([*\w]+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def indent(text: str) -> str:
    return re.sub(r"^(?=.)", "  ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
