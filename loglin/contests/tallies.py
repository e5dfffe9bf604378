"""Which outcome of each block each match had."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.layout import Layout
from loglin.contests.outcomes import Outcomes
from loglin.data.table import Table, listing, plain
from loglin.engine.arrays import Array
from loglin.formula.conditions import Conditions, condition_columns, label_key

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Tally:
    """One block's observations.

    Attributes:
        pattern: For each match, its row of `shares`; -1 where the block was not observed.
        shares: How much each pattern counts towards each outcome. For a block of conditions these
            are the outcomes themselves and then its splits; counted data have one for each match.
        amount: How much of each match the block sees, if it follows a split outcome.
        is_plain: Whether `shares` is the identity.
        incomplete: The matches that should have had the block, but lack an input.
    """

    pattern: Array
    shares: Array
    incomplete: Array
    is_plain: bool = False
    amount: Array | None = None

    def take(self, rows: Array) -> "Tally":
        amount = None if self.amount is None else self.amount[rows]
        return replace(
            self, pattern=self.pattern[rows], incomplete=self.incomplete[rows], amount=amount
        )

    def share_of(self, outcomes: Array | list[int] | slice) -> Array:
        """How much each match counts towards some outcomes together."""
        share = np.append(self.shares[:, outcomes].sum(axis=1), 0)[self.pattern]
        return share if self.amount is None else share * self.amount

    def add_to(self, counts: Array, pairing: Array, weights: Array | None) -> None:
        """Add each match to its pairing's column of `counts`."""
        if not self.is_plain:
            for outcome, row in enumerate(counts):
                share = self.share_of([outcome])
                row += np.bincount(pairing, share if weights is None else share * weights, len(row))
            return
        cell = self.pattern * np.intp(counts.shape[1]) + pairing
        amounts = np.ones(len(cell), counts.dtype) if weights is None else weights
        if self.pattern.min(initial=0) < 0:
            cell, amounts = cell[self.pattern >= 0], amounts[self.pattern >= 0]
        np.add.at(counts.reshape(-1), cell, amounts)


def observe(layout: Layout, table: Table) -> list[Tally]:
    tallies: dict[str, Tally] = {}
    for block in layout.blocks:
        # The first block is the result: a match without one has not been played.
        due = next(iter(tallies.values())).pattern >= 0 if tallies else np.ones(len(table), bool)
        amount = None
        for name, labels in block.given.items():
            order = list(layout.block(name).outcomes)
            amount = tallies[name].share_of([order.index(label) for label in labels])
            due = amount > 0
        tally = _count(block, table, due) if block.is_counted else _classify(block, table, due)
        if amount is not None and not block.is_counted and (amount[due] != 1).any():
            tally = replace(tally, amount=amount, is_plain=False)
        tallies[block.name] = tally
    return list(tallies.values())


def _count(block: Outcomes, table: Table, due: Array) -> Tally:
    names = [str(outcome.count) for outcome in block.outcomes.values()]
    counts = np.column_stack([table.numbers(name) for name in names])
    blank = np.isnan(counts)
    for name, column, missing in zip(names, counts.T, blank.T, strict=True):
        bad = (column < 0) | np.isinf(column)
        table.forbid(bad, f"The count {name!r} is negative or infinite", "Correct it.")
        partly = missing & ~blank.all(axis=1) & due
        table.forbid(
            partly, f"The count {name!r} is blank beside other counts", "Write 0 for none."
        )
    pattern = np.where(due & (counts.sum(axis=1) > 0), np.arange(len(table)), UNKNOWN)
    return Tally(pattern, np.nan_to_num(counts), due & blank.any(axis=1))


def _conditions(block: Outcomes) -> dict[Any, str]:
    return {
        label: f"({own.condition}) and ({own.only_if})" if own.only_if else own.condition
        for label, own in block.outcomes.items()
        if own.condition
    }


def _classify(block: Outcomes, table: Table, due: Array) -> Tally:
    labels, conditions = list(block.outcomes), Conditions(table)
    texts = list(_conditions(block).values())
    by_label = not texts
    pattern, missing = np.zeros(len(table), np.int16), conditions.missing
    met = np.zeros(len(table), np.int16)
    if by_label:
        pattern, missing = _read_labels(block, table)
        met += pattern >= 0
        np.maximum(pattern, 0, out=pattern)
    first = len(labels) if by_label else 0
    for position, text in enumerate([*texts, *block.split], start=first):
        holds = conditions.holds(text)
        met += holds
        pattern += holds * np.int16(position)
    missing = missing | conditions.missing
    known = due & ~missing
    for own in (own for own in block.outcomes.values() if own.only_if):
        for name in set(condition_columns(str(own.only_if))):
            results = [column for column in block.columns if column != name]
            is_played = pd.DataFrame({c: table[c].array for c in results}).notna().all(axis=1)
            blank = due & is_played.to_numpy() & table[name].isna().to_numpy()
            table.forbid(blank, f"{name} is missing", "Fill it in or drop the row.")
    if (wrong := known & (met != 1)).any():
        _refuse(block, table, wrong, conditions)
    pattern[~known] = UNKNOWN
    splits = [[shares.get(label, 0) for label in labels] for shares in block.split.values()]
    shares = np.vstack([np.eye(len(labels)), *splits])
    return Tally(pattern, shares, due & missing, is_plain=not splits)


def _read_labels(block: Outcomes, table: Table) -> tuple[Array, Array]:
    codes, distinct = pd.factorize(table[block.name])
    positions = {label_key(label): position for position, label in enumerate(block.outcomes)}
    keys = [*map(label_key, distinct), ""]
    pattern = np.array([positions.get(key, UNKNOWN) for key in keys], np.int16)
    return pattern[codes], np.array([key == "" for key in keys])[codes]


def _refuse(block: Outcomes, table: Table, wrong: Array, conditions: Conditions) -> None:
    row = int(wrong.argmax())
    texts = _conditions(block)
    if not texts and (label := plain(table[block.name].iloc[row])) not in block.outcomes:
        table.refuse(
            wrong,
            f"Column {table.source(block.name)!r} has the unknown outcome {label!r}",
            f"The outcomes are {listing(block.outcomes)}. Add it to them, or blank it if the "
            "match has no result.",
        )
    texts |= {text: text for text in block.split}
    met = [label for label, text in texts.items() if conditions.holds(text)[row]]
    match = table.show(row, (name for text in texts.values() for name in condition_columns(text)))
    if met:
        problem = f"More than one outcome of {block.name} ({listing(met)}) fits {match}"
        table.refuse(wrong, problem, "Make the conditions exclusive.")
    table.refuse(
        wrong,
        f"No outcome of {block.name} ({listing(block.outcomes)}) fits {match}",
        block.advice
        or "Correct the match or add an outcome; for draws, see the models davidson and krach.",
    )
