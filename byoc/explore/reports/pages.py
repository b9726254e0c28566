"""Fill the templates. All that goes into one is escaped, since names come from strangers' files."""

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from byoc.files import PathName, replacing
from byoc.tables import is_number
from byoc.text import count, duration, percent, printable

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda shown: shown if isinstance(shown, Markup) else printable(shown),
    )
    environment.filters |= {"grouped": count, "percent": percent, "duration": duration}
    environment.tests["figure"] = is_number
    script = resources.files(__package__).joinpath("templates", "page.js").read_text("utf-8")
    # The page's policy lets this one script run, and fetches nothing.
    environment.globals |= {
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def write_page(path: PathName, template: str, **values: Any) -> None:
    with replacing(path) as file:
        file.write(render(template, **values).encode())
