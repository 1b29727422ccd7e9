"""`dissent generate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from service.cli.options import Json, err, print_json
from strategies.errors import InputError
from strategies.features import Feature, parse_features


def generate(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    count: Annotated[int, Option("-n", "--count", min=1, help="How many programs.")] = 10,
    nodes: Annotated[
        int | None, Option(help="Calls in each; by default 1 to 10, or to 20 with blocks.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed and versions give the same files.")] = 0,
    ops: Annotated[str | None, Option(help="Only these operators: conv2d,F.relu")] = None,
    dtypes: Annotated[str | None, Option(help="Only these dtypes: float32,fp16")] = None,
    features: Annotated[
        str, Option(metavar="A,B", help=f"Wider forms of program: {', '.join(Feature)}; or all.")
    ] = "none",
    json: Json = False,
) -> None:
    """Write random programs as files with a Model and get_inputs(). They need only torch."""
    import torch

    from strategies.generate.sampling import stream
    from strategies.generate.strategy import programs
    from strategies.source.render import source

    torch.set_num_threads(1)  # so that values, and the draws that depend on them, repeat
    usual = (1, 20 if Feature.BLOCKS in parse_features(features) else 10)
    strategy = programs(ops, dtypes, usual if nodes is None else nodes, features=features)
    texts = map(source, stream(strategy, seed))
    paths = [out / f"program_{i:0{max(4, len(str(count - 1)))}}.py" for i in range(count)]
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, texts, strict=False):
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    if json:
        print_json(list(map(str, paths)))
    else:
        err.print(f"Wrote {count} program{'s' * (count > 1)} to {out}.")
