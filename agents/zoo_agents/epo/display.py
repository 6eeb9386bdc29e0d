"""The population in the progress display."""

from collections.abc import Sequence

import numpy as np
from rich.text import Text

from zoo.base.text import number

GENES_SHOWN = 8


def fitness_row(fitness: Sequence[float | None], best_gene: int) -> Text:
    """The fitness of the best few genes, in their own order. The gene that acts stands out."""
    ranked = np.argsort(-np.array(fitness, float), kind="stable")  # Genes with no episode yet come last.
    shown = sorted(ranked[:GENES_SHOWN])
    cells = [Text(number(fitness[gene]), "bold green" if gene == best_gene else "") for gene in shown]
    if len(fitness) > GENES_SHOWN:
        cells.append(Text(f"(best {GENES_SHOWN} of {len(fitness)})", "dim"))
    return Text(" ").join(cells)
