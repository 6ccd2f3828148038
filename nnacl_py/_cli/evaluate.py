"""``evaluate``."""

from argparse import Namespace

from .._predicting.opening import open_model
from .._tasks.kinds import evaluated
from .._tasks.options import Options
from .._training import plots
from .._training.progress import say


def evaluate(args: Namespace) -> None:
    if args.plot:
        plots.check_plottable(args.plot)
    result = evaluated(open_model(args.model), Options.of(vars(args)))
    say(*result.remarks)
    if args.plot:
        plots.draw(args.plot, {}, result.panel)
    print("\n".join([*result.details, result.last_line]))
