"""The protocol of Tables 4 to 6: held-out pictures of the other domains, translated to each."""

from polymorph.apps.inversion import invert
from polymorph.evaluation.evaluator import Evaluator, Observations
from polymorph.evaluation.report import Report
from polymorph.models.generator import Generator


def extend(report: Report, gan: Generator, evaluator: Evaluator, count: int) -> None:
    """Add the figures for `count` held-out images of each domain to `report`."""
    dataset, size = evaluator.dataset, min(16, gan.batch_size)
    counts = {domain: min(count, len(dataset.val(domain))) for domain in report.domains}
    jobs = [
        (domain, range(start, min(start + size, total)))
        for domain, total in counts.items()
        for start in range(0, total, size)
    ]

    def work(job: int) -> dict[str, Observations]:
        source, indices = jobs[job]
        inversion = invert(gan, dataset.val(source).images(indices), source)
        targets = (domain for domain in report.domains if domain != source)
        observed = {f"to {d}": evaluator.observe(gan.render(inversion.ws, d)) for d in targets}
        return {**observed, f"from {source}": {"error": inversion.errors.cpu()}}

    observed = evaluator.collect(len(jobs), work, "Translating")
    for domain, scores in report.domains.items():
        translated = evaluator.score(observed[f"to {domain}"], domain)
        scores |= {f"translation_{name}": value for name, value in translated.items()}
        scores["reconstruction_lpips"] = observed[f"from {domain}"]["error"].mean().item()
    by = {d: "encoder" if d in gan.spec.encoders else "optimiser" for d in report.domains}
    report.protocol["translation"] = {"sources": counts, "inversion": by}
