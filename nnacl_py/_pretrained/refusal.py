"""The error for a setting that would change the results, and that we do not follow."""

import json
from typing import Any


def unimplemented(name: str, value: Any, advice: str = "") -> ValueError:
    return ValueError(f"the setting {name} = {json.dumps(value):.120} is not implemented{advice}")
