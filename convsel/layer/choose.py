"""From a request to a choice on a real device, by timing if the request says so."""

from convsel.request import Request
from convsel.runtime.device import Device
from convsel.selection.selector import Choice, select
from convsel.tuning.measure import time_plans

_TUNED_PER_METHOD = 4


def choose(request: Request, device: Device) -> Choice:
    """The selector's choice, or with `tune=True` the fastest of each method's best variants."""
    choice = select(request.problem, device.facts, request.constraints)
    if not request.tune or not request.problem.batch:
        return choice
    methods = [plan.method for plan in choice.plans]
    leading = [
        plan
        for rank, plan in enumerate(choice.plans)
        if methods[:rank].count(plan.method) < _TUNED_PER_METHOD
    ]
    measured = time_plans(device, request.problem, leading)
    return select(request.problem, device.facts, request.constraints, measured)
