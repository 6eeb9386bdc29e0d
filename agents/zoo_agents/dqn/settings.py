from dataclasses import dataclass

from zoo.offpolicy.settings import TransitionSettings
from zoo.settings import PictureEncodingSettings, setting


@dataclass(frozen=True, kw_only=True)
class DQNSettings(PictureEncodingSettings, TransitionSettings):
    double: bool = setting(True, "The learning network picks the next action, and the averaged one values it.")
    duelling: bool = setting(True, "An action's value is the state's plus that action's advantage.")
    final_epsilon: float = setting(0.02, "The chance of a random action, once it has fallen from 1.", 0, 1)
    exploration: float = setting(0.2, "Share of the run over which it falls.", 1e-6, 1)
    max_grad_norm: float = setting(10.0, "Clip the gradient to this norm; 0 does not clip.")
