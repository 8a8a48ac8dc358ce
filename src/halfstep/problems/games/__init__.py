"""Games in strategic and extensive form, and Markov games."""

from .game import Game
from .markov.game import MarkovGame
from .result import GameResult, MarkovResult
from .solve import solve_game
from .trees.tree import GameTree

__all__ = ["Game", "GameResult", "GameTree", "MarkovGame", "MarkovResult", "solve_game"]
