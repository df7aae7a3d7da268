"""Converts one column of a datacard to a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from specmodel._utils.findings import format_number, format_repr
from specmodel.expressions import quote
from specmodel.formats.datacard.card import (
    SHAPE,
    Card,
    CardColumn,
    CardLine,
    CardNuisance,
    NuisanceValue,
)
from specmodel.formats.datacard.shapes import Floats, ShapeFiles, Template

#: Combine's minimum content of a template bin.
FLOOR = 1e-9
#: Combine ignores a shape nuisance's relative effect on the rate below this value.
MIN_RATE_EFFECT = 1e-3
#: Combine's relative tolerance between a rate and its template's integral.
RATE_TOLERANCE = 0.01


class CardSampleBuilder:
    """Builds a sample. A template gives yields with autoMCStats, else a shape times the rate."""

    def __init__(
        self,
        card: Card,
        shapes: ShapeFiles,
        column: CardColumn,
        declare_nuisance: Callable[[CardNuisance], float],
    ) -> None:
        self.card, self.shapes, self.column, self.declare_nuisance = (
            card,
            shapes,
            column,
            declare_nuisance,
        )
        self.modifiers: dict[str, Any] = {}
        self.lines: dict[str, CardLine] = {}
        self.template = shapes.find_template(column)
        self.bin_errors = card.bin_errors.get(column.channel) if self.template else None
        self.rate = self._read_rate()
        self.yields = np.array([self.rate]) if self.template is None else self.template.values
        if self.template and not self.bin_errors and self.rate:
            self.yields = self.yields * (self.rate / self.yields.sum())
        self._lowest_shift = np.zeros_like(self.yields)

    def _read_rate(self) -> float:
        rate, line = self.card.rates[self.column], self.card.lines["rate"]
        if self.template is None:
            if rate == -1:
                line.raise_error(f"{self.column} has the rate -1 but no template; give its rate.")
            return rate
        total = float(self.template.values.sum())
        if rate != -1 and abs(total - rate) > RATE_TOLERANCE * max(1, rate):
            line.raise_error(
                f"{self.column} has the rate {format_number(rate)}, but its template holds "
                f"{total:.6g}; correct the rate, or write -1 to take the template's.",
                "rate-mismatch",
            )
        if total < 0 and not self.bin_errors:
            line.raise_error(
                f"the template of {self.column} holds {total:.6g} events; remove the process."
            )
        return total if rate == -1 or total == 0 else rate

    def add_modifier(
        self, line: CardLine, name: str, modifier: dict[str, Any], key: str = ""
    ) -> None:
        key = key or name
        while key in self.modifiers:
            key += "'"
        if key != name and modifier["type"] != "formula":
            modifier = {"type": modifier["type"], "parameter": name} | modifier
        self.modifiers[key], self.lines[key] = modifier, line

    def build_sample(self, nuisances: list[tuple[CardNuisance, NuisanceValue]]) -> dict[str, Any]:
        morphs = []
        for nuisance, entry in nuisances:
            if not (kind := SHAPE.fullmatch(nuisance.kind)):
                self._add_rate_variation(nuisance, entry)
            elif up := self.shapes.find_template(
                self.column, entry.template + "Up", not kind["optional"]
            ):
                morphs.append((nuisance, entry, up))
            elif kind["optional"]:
                self._add_rate_variation(nuisance, entry)
            else:
                message = (
                    f"{format_repr(nuisance.name)} is a shape, but {self.column} has no template"
                )
                self.card.add_warning("no-effect", nuisance.line, f"{message}; use lnN.", "caution")
        for nuisance, entry, up in morphs:
            if ("N" in nuisance.kind) != ("N" in morphs[0][0].kind):
                nuisance.line.raise_error(
                    f"{self.column} has both shape and shapeN lines; use one kind."
                )
            min_scale = min(1.0, *(morph_value.value for _, morph_value, _ in morphs))
            self._add_shape_variation(nuisance, entry, up, min_scale / entry.value)
        sample: dict[str, Any] = {"yields": to_scalar_or_list(self.yields)}
        if self.template:
            sample |= self._apply_floor(is_log=bool(morphs) and "N" in morphs[0][0].kind)
        return sample | {"modifiers": self.modifiers}

    def _apply_floor(self, is_log: bool) -> dict[str, float]:
        """Return the sample's `floor` if it is reachable; renormalize where Combine does."""
        floor = FLOOR * (1.0 if self.bin_errors else self.rate)
        if is_log and not self.bin_errors:
            floor = 0.0
        is_reached = bool((self.yields + self._lowest_shift < floor).any())
        # CMSHistSum, which autoMCStats uses, rescales after a logarithmic morph but not a floor.
        if is_log or (is_reached and not self.bin_errors):
            self.add_modifier(self.card.lines["rate"], "unit area", {"type": "renormalise"})
        return {"floor": floor} if is_reached else {}

    def _add_rate_variation(self, nuisance: CardNuisance, entry: NuisanceValue) -> None:
        line, name, value = nuisance.line, nuisance.name, entry.value
        if nuisance.kind == "gmN":
            self._add_sideband_factor(nuisance, value)
        elif nuisance.kind == "gmM":
            self.add_modifier(line, name, {"type": "normfactor"})
        elif nuisance.kind in ("trG", "unif"):
            self.add_modifier(
                line, name, {"type": "formula", "formula": f"1 + {value!r} * {quote(name)}"}
            )
        elif value == 1 and entry.down is None:
            return
        else:
            self._add_log_normal(nuisance, value, entry.down or 1 / value)
        self.declare_nuisance(nuisance)

    def _add_log_normal(self, nuisance: CardNuisance, hi: float, lo: float) -> None:
        modifier = {"type": "normsys", "hi": hi, "lo": lo, "interpolation": "combine"}
        self.add_modifier(nuisance.line, nuisance.name, modifier)

    def _add_sideband_factor(self, nuisance: CardNuisance, ratio: float) -> None:
        line, name, (event_count,) = nuisance.line, nuisance.name, nuisance.arguments
        if abs(ratio * event_count - self.rate) > max(0.05 * max(self.rate, 1), ratio):
            line.raise_error(
                f"{format_number(event_count)} events times {format_number(ratio)} is not the "
                f"rate of {self.column}, {self.rate:.6g}; correct one of them.",
                "rate-mismatch",
            )
        if any(modifier_line.tokens[1:2] == ["gmN"] for modifier_line in self.lines.values()):
            line.raise_error(f"{self.column} has a gmN already; keep one.")
        if self.template is None:
            self.yields = np.array([ratio])
            self.add_modifier(line, name, {"type": "normfactor"})
        else:
            divisor = (event_count or 1.0) if self.bin_errors else self.rate / ratio
            self.add_modifier(
                line, name, {"type": "formula", "formula": f"{quote(name)} / {divisor!r}"}
            )

    def _add_shape_variation(
        self, nuisance: CardNuisance, entry: NuisanceValue, up: Template, width: float
    ) -> None:
        """Add a shape nuisance, scaled to one sigma; Combine scales the parameter instead."""
        down = self.shapes.find_template(self.column, entry.template + "Down")
        assert self.template and down
        line, name, scale = nuisance.line, nuisance.name, entry.value
        if entry.down is not None:
            line.raise_error(
                f"{self.column} has templates for {format_repr(name)}, so give it one number."
            )
        nominal, separates_normalization = (
            self.template.values,
            not self.bin_errors or self.bin_errors.separates_normalization,
        )
        for side, varied in (("Up", up.values), ("Down", down.values)):
            template = f"the template {format_repr(entry.template + side)} of {self.column}"
            if len(varied) != len(nominal):
                message = f"{template} has {len(varied)} bins, not {len(nominal)}; rebin it."
                line.raise_error(message, "wrong-length")
            if separates_normalization and not (varied.sum() > 0 and nominal.sum() > 0):
                line.raise_error(
                    f"{template} holds {varied.sum():g} events; fill it, or write - here."
                )
        variations = np.array([up.values, down.values])
        if separates_normalization:
            rates = variations.sum(axis=1) / nominal.sum()
            variations = variations / rates[:, None]
            if abs(rates - 1).max() >= MIN_RATE_EFFECT:
                self._add_log_normal(nuisance, *(rates**scale).tolist())
        max_pull = self.declare_nuisance(nuisance)
        if np.allclose(variations, nominal, rtol=1e-14, atol=0):
            return
        if "N" in nuisance.kind:
            is_positive = (variations > 0) & (nominal > 0)
            hi, lo = (
                np.divide(variations, nominal, out=np.ones_like(variations), where=is_positive)
                ** scale
            )
            modifier = {
                "type": "logshape",
                "hi": to_scalar_or_list(hi),
                "lo": to_scalar_or_list(lo),
            }
        else:
            shifts = (variations - nominal) * (
                scale * self.yields.sum() / nominal.sum() if separates_normalization else scale
            )
            hi, lo = self.yields + shifts
            modifier = {
                "type": "histosys",
                "hi": to_scalar_or_list(hi),
                "lo": to_scalar_or_list(lo),
            }
            self._lowest_shift -= max_pull * np.abs(shifts).max(axis=0)
        self.add_modifier(
            line, name, modifier | ({"width": width} if width < 1 else {}), f"{name} (shape)"
        )


def to_scalar_or_list(values: Floats | list[Any]) -> Any:
    """Return `values` as a list, or as a scalar if there is only one bin."""
    items = values if isinstance(values, list) else values.tolist()
    return items if items[1:] else items[0]
