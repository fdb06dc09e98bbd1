"""What a guarded launch can end in."""


class KernelFault(Exception):
    """The kernel did something that is wrong on a GPU too."""


class InterpreterLimit(Exception):
    """The interpreter cannot run this kernel faithfully, so nothing is known about its result."""
