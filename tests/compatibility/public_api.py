"""Lists the public Python API. Run with a release's own code, it writes that release's list."""

import inspect
import json
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd

import dagefast

RELEASED = Path(__file__).with_name("public_api.json")  # written by commit 8bc828d


def parameters(function):
    """Return each parameter with its default, and with its position if it can be passed so."""
    listed = inspect.signature(function).parameters.values()
    return [
        f"{'*' if each.kind is each.KEYWORD_ONLY else position}: {each.name}"
        + ("" if each.default is each.empty else f"={each.default!r}")
        for position, each in enumerate(listed)
    ]


def public_api():
    """Return lists of strings, none of which a later version may drop."""
    api = {}
    for module in map(
        import_module, ("dagefast", "dagefast.ops", "dagefast.dage", "dagefast.report")
    ):
        api[module.__name__] = sorted(module.__all__)
        for name in module.__all__:
            exported = getattr(module, name)
            is_exception = inspect.isclass(exported) and issubclass(exported, Exception)
            if callable(exported) and not is_exception:
                api[f"{module.__name__}.{name}"] = parameters(exported)
            methods = inspect.getmembers(exported, inspect.isfunction)
            for method, function in methods if inspect.isclass(exported) else ():
                if function.__module__.startswith("dagefast") and not method.startswith("_"):
                    api[f"{name}.{method}"] = parameters(function)

    x = pd.DataFrame({"a": [0.0, 0.1, 0.2, 0.3, 5.0, 5.1, 5.2, 5.3]})
    y = [0, 0, -1, -1, 1, 1, -1, -1]
    for model in (dagefast.AutoLabeler(), dagefast.PGLearn(), dagefast.DAGE(steps=2)):
        with warnings.catch_warnings(action="ignore"):
            model.fit(x, y)
        names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
        fitted = vars(model) | {name: getattr(model, name) for name in names}
        api[f"{type(model).__name__} attributes"] = sorted(n for n in fitted if n[0] != "_")
        for name in {"search_", "history_"} & fitted.keys():
            api[f"{type(model).__name__}.{name} keys"] = sorted(fitted[name][0])
    api["info keys"] = sorted(dagefast.info())
    return api


if __name__ == "__main__":
    lines = (
        f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(public_api().items())
    )
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
