"""The command line's grammar."""

import argparse


def number(text: str) -> int | float:
    """An int where possible, so that a large target stays exact."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    value = number(text)
    if not float(value).is_integer():
        raise ValueError(text)
    return int(value)


def parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("problem", metavar="FILE_OR_NAME", help="an instance file, or a benchmark such as trap5:180")
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_argument("--seed", type=int, default=0)
    shared.add_argument(
        "--format",
        help="maxcut for any graph, or rudy, edgelist, biqmac, qs, mqlib, orlib, qpbo, bq, qbsolv, qubist, cnf or wcnf "
        "(default: told from the file)",
    )
    shared.add_argument(
        "--shuffle", action="store_true", help="permute and negate a benchmark's bits, so that its optimum is hidden"
    )
    shared.add_argument("--index", type=int, help="which instance of an OR-Library file, counted from 0")
    shared.add_argument("--sense", choices=["max", "min"], help="override the format's sense")

    top = argparse.ArgumentParser(prog="jbsa", description="Optimise and sample functions of bit strings.")
    commands = top.add_subparsers(dest="command", required=True)
    solve = commands.add_parser("solve", parents=[shared], help="find the best bit string")
    solve.add_argument("--method", default="auto", help="auto (the default), anneal, learning, mixing or paper")
    solve.add_argument("--target", type=number, help="stop at this value")
    solve.add_argument("--max-seconds", type=float, help="stop after this long")
    solve.add_argument("--max-evaluations", type=count, help="stop after this many evaluations")
    solve.add_argument("--plot", metavar="FILE", help="save a picture of the search, such as run.png or run.pdf")
    solve.add_argument("--checkpoint", metavar="FILE", help="keep the run in this file, and resume it from there")

    sample = commands.add_parser("sample", parents=[shared], help="draw bit strings in proportion to exp(beta * value)")
    sample.add_argument("--beta", type=float, default=1.0, help="the inverse temperature (default: 1)")
    sample.add_argument(
        "--method", default="auto", help="auto (the default), exact, sweeps, guided, metropolis or tempering"
    )
    sample.add_argument("--num-chains", type=count, default=16, help="how many chains (default: 16)")
    sample.add_argument("--num-draws", type=count, default=1000, help="draws kept from each chain (default: 1000)")
    sample.add_argument("--num-warmup", type=count, help="steps discarded first (default: 500, or more to mix)")
    sample.add_argument("--thin", type=count, help="steps from one draw to the next (default: 1, or more to mix)")
    sample.add_argument("--output", metavar="FILE", help="save the draws and their values as a NumPy .npz file")
    return top
