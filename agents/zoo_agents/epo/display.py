"""The population in the progress display."""

from collections.abc import Sequence

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from zoo.base.text import number
from zoo.training.sparklines import bar_rows, sparkline

GENES_SHOWN = 32
WIDE_BARS_UP_TO = 12
ROWS = 2


class FitnessBars:
    """A bar for each gene, in their own order, or for the fittest of very many. The gene that acts stands out."""

    def __init__(self, fitness: Sequence[float | None], best_gene: int) -> None:
        self.known = {gene: value for gene, value in enumerate(fitness) if value is not None}
        ranked = sorted(range(len(fitness)), key=lambda gene: -self.known.get(gene, -float("inf")))
        self.genes = sorted(ranked[:GENES_SHOWN])
        self.population = len(fitness)
        self.best_gene = best_gene

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        values = {gene: self.known[gene] for gene in self.genes if gene in self.known}
        if not values:
            yield Text("no episodes yet", "dim")
            return
        heights = list(values.values())
        rows = [sparkline(heights, GENES_SHOWN, ascii_only=True)] if options.ascii_only else bar_rows(heights, ROWS)
        lines = [self._line(dict(zip(values, row, strict=True))) for row in rows]
        among = f", the best {len(self.genes)} of {self.population}" if len(self.genes) < self.population else ""
        lines[-1].append(f" {number(min(heights))} to {number(max(heights))}; gene {self.best_gene} acts{among}")
        yield Text("\n").join(lines)

    def _line(self, bars: dict[int, str]) -> Text:
        """A gene that has no episode yet leaves a gap."""
        line = Text()
        for gene in self.genes:
            bar = bars.get(gene, " ")
            cell = f"{bar}{bar} " if len(self.genes) <= WIDE_BARS_UP_TO else bar
            line.append(cell, "green" if gene == self.best_gene else "cyan")
        return line


def fitness_row(fitness: Sequence[float | None], best_gene: int) -> FitnessBars:
    return FitnessBars(fitness, best_gene)
