"""One-step Q-learning (Watkins 1989), applied row by row."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

CELL_LIMIT = 50_000_000
_FIELDS = "state, action, reward, next_state, done"
_CHUNK = 4096


def _check_number(value: Any, name: str) -> float:
    try:
        if math.isfinite(value):  # refuses text, which float() would take
            return float(value)
    except TypeError, OverflowError:
        pass
    raise ValueError(f"{name} must be a finite number, not {value!r:.40}")


def _check_index(value: Any, name: str, low: int, high: int) -> int:
    number = _check_number(value, name)
    if not (number.is_integer() and low <= number <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r:.40}")
    return int(number)


def _iter_array_rows(array: Any) -> Iterator[Any]:
    for start in range(0, len(array), _CHUNK):
        yield from array[start : start + _CHUNK].tolist()


class QTable:
    """A table that starts at zero. `rows` has a row for each state and a column for each action."""

    def __init__(self, num_states: int, num_actions: int) -> None:
        num_states = _check_index(num_states, "num_states", 1, CELL_LIMIT)
        self.num_actions = _check_index(num_actions, "num_actions", 1, CELL_LIMIT)
        if num_states * self.num_actions > CELL_LIMIT:
            raise ValueError(f"num_states x num_actions is past the limit of {CELL_LIMIT:,} cells")
        self.rows = [[0.0] * self.num_actions for _ in range(num_states)]
        self.maxima = [0.0] * num_states  # each row's max, kept current so that few updates scan a row

    def _check_transition(self, transition: Any) -> tuple[int, int, float, int, int]:
        try:
            state, action, reward, next_state, done = None if isinstance(transition, Mapping | Set) else transition  # type: ignore[misc]
        except TypeError, ValueError:
            raise ValueError(f"its length must be 5 ({_FIELDS}), not {transition!r:.60}") from None
        last = len(self.rows) - 1
        state, action = _check_index(state, "state", 0, last), _check_index(action, "action", 0, self.num_actions - 1)
        reward, done = _check_number(reward, "reward"), _check_index(done, "done", 0, 1)
        return state, action, reward, 0 if done else _check_index(next_state, "next_state", 0, last), done

    def update(self, transitions: Iterable[Any], alpha: float, gamma: float) -> None:
        alpha, gamma = _check_number(alpha, "alpha"), _check_number(gamma, "gamma")
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1, not {alpha}")
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1, not {gamma}")
        rows, maxima = self.rows, self.maxima
        # A lookup checks an index and converts it in one step: 3.0 finds 3, and 3.5 or -1 finds nothing.
        states: dict[Any, int] = {}
        actions: dict[Any, int] = {}
        for number, transition in enumerate(
            _iter_array_rows(transitions) if getattr(transitions, "ndim", 0) else transitions
        ):
            try:
                if type(transition) is not list and type(transition) is not tuple:
                    raise TypeError
                state, action, reward, next_state, done = transition
                state, action = states[state], actions[action]
                if type(reward) is not float:
                    reward = float(reward) if type(reward) is int else math.nan
                if reward - reward:  # not finite
                    raise ValueError
                target = reward if done == 1 else reward + gamma * maxima[states[next_state if done == 0 else None]]
            except TypeError, ValueError, KeyError, OverflowError:
                try:
                    state, action, reward, next_state, done = self._check_transition(transition)
                except ValueError as error:
                    raise ValueError(f"row {number}: {error}") from None
                states[state], states[next_state], actions[action] = state, next_state, action
                target = reward if done else reward + gamma * maxima[next_state]

            row, best = rows[state], maxima[state]
            old = row[action]
            row[action] = new = old + alpha * (target - old)
            if new > best:
                maxima[state] = new
            elif not (new <= best and (old < best or best in row)):
                maxima[state] = max(row)


def q_learning(
    num_states: int, num_actions: int, transitions: Iterable[Any], alpha: float, gamma: float
) -> list[list[float]]:
    """Return the Q-table after applying each [state, action, reward, next_state, done] row in order, from zeros.

    An invalid row raises ValueError, which names the field and the row's zero-based index.
    """
    table = QTable(num_states, num_actions)
    table.update(transitions, alpha, gamma)
    return table.rows
