"""Which sources left gaps, from the record of polls."""

import polars as pl

_WORTH_NAMING = 0.01  # share of a source's polls


def polling_problems(polls: pl.LazyFrame) -> list[str]:
    outcome = pl.col("outcome")
    sources = (
        polls.group_by("entity", "source")
        .agg(
            total=pl.len(),
            failed=(~outcome.is_in(["ok", "skipped"])).sum(),
            skipped=(outcome == "skipped").sum(),
            cause=pl.col("detail").drop_nulls().last(),
        )
        .sort("entity", "source")
        .collect(engine="streaming")
    )
    problems = []
    for entity, source, total, failed, skipped, cause in sources.iter_rows():
        if failed == total:
            problems.append(f"{entity} ({source}) never answered: {cause}")
        elif failed > _WORTH_NAMING * total:
            problems.append(f"{entity} ({source}) failed {failed:,} of {total:,} polls, last with: {cause}")
        if skipped > _WORTH_NAMING * total:
            problems.append(
                f"{entity} ({source}) answers too slowly for its interval: {skipped:,} of {total:,} polls "
                "were skipped. Give it a longer interval."
            )
    return problems
