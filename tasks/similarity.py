"""Side similarities, and their roots."""

from prefect import get_run_logger

from ..core.models.workspace import Workspace
from ..core.selection.similarities import planned_similarities
from ..sql.output.records import SymbolicAnalysis
from .runtime.context import RunContext
from .runtime.stage import stage
from .runtime.values import Roots, Similarities, Source


@stage("similarity")
def build_similarities(run: RunContext, source: Source) -> Similarities:
    workspace = Workspace(run.folder.analyses, run.intake.executor)
    weighted = planned_similarities(source.data, run.grids, workspace)
    run.journal.outcome = "; ".join(similarity.describe() for similarity, _ in weighted)
    return Similarities(workspace, weighted)


@stage("cholesky")
def factor_similarities(run: RunContext, similarities: Similarities) -> Roots:
    """The symbolic analyses, and the first roots. A fit at another weight then needs only the numeric factorization."""
    analyses = []
    for similarity, weight in similarities.weighted:
        root = similarity.prepare_root(weight) if similarity.allows(weight) else None
        if root is not None:
            get_run_logger().info(f"The root for {similarity.describe()} has {root.nnz:,} entries at {weight:g}")
        if analysis := similarity.analysis:
            analyses.append(SymbolicAnalysis(entries=analysis.entries, symbolic_analysis_reused=analysis.reused))
    run.journal.details.cholesky = analyses
    run.journal.outcome = "; ".join(map(_describe, analyses))
    return Roots(similarities.workspace)


def _describe(analysis: SymbolicAnalysis) -> str:
    how = "reused" if analysis.symbolic_analysis_reused else "computed"
    return f"{analysis.entries:,} entries, symbolic analysis {how}"
