"""The error for an integration whose extra is not installed."""

from depute import SetupError


def missing_extra(extra: str, error: ModuleNotFoundError) -> SetupError:
    return SetupError(
        f"This needs the extra depute[{extra}] ({error.name} is missing): run "
        f"pip install '.[{extra}]' in depute's checkout, or add [{extra}] after depute in its "
        "git requirement."
    )
