"""Update rules and step-size schedules. Termination, logging and call counts are in `solver`."""

from .anchored import AOG
from .double_step_size import DSEG, FBF, EGPlus, OGPlus
from .mirror import Bregman, MirrorProx, OptimisticMirror
from .parameter_free import AGRAAL, AdaPEG
from .schedules import Decay
from .textbook import EG, FB, OG, PEG, RG, Method, Operator, Prox, State
from .traits import get_traits

METHODS: dict[str, Method] = {
    "fb": FB(),
    "eg": EG(),
    "peg": PEG(),
    "rg": RG(),
    "og": OG(),
    "mirror-prox": MirrorProx(),
    "omd": OptimisticMirror(),
    "adapeg": AdaPEG(),
    "dseg": DSEG(),
    "og+": OGPlus(),
    "eg+": EGPlus(),
    "ogda+": OGPlus(power=0),
    "fbf": FBF(),
    "agraal": AGRAAL(),
    "aog": AOG(),
}

__all__ = [
    "AGRAAL",
    "AOG",
    "DSEG",
    "EG",
    "FB",
    "FBF",
    "METHODS",
    "OG",
    "PEG",
    "RG",
    "AdaPEG",
    "Bregman",
    "Decay",
    "EGPlus",
    "Method",
    "MirrorProx",
    "OGPlus",
    "Operator",
    "OptimisticMirror",
    "Prox",
    "State",
    "get_traits",
]
