"""The command that examines this machine."""

from collections.abc import Callable


def doctor() -> None:
    """List the back ends and their devices, and check each against the reference."""
    from splatwise.training.step.doctor import describe_machine, examine

    print(describe_machine())
    failed = False
    for finding in examine():
        where = f"{finding.device}: " if finding.device else ""
        print(f"{finding.backend:14}{where}{finding.verdict}", flush=True)
        failed |= finding.failed
    if failed:
        raise SystemExit(1)


COMMANDS: dict[str, Callable[..., None]] = {"doctor": doctor}
