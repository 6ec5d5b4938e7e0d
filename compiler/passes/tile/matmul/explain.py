"""A plan in words, for `--explain`."""

from collections.abc import Callable, Sequence

from compiler.ir.build import constant
from compiler.passes.tile.matmul.launch import Writer
from compiler.passes.tile.matmul.plan import Feed, Plan
from compiler.passes.tile.matmul.problem import Operand, Problem


def explain_plan(writer: Writer, problem: Problem, ranked: Sequence[tuple[Plan, float]]) -> None:
    plan, gemm, context = writer.plan, writer.gemm, writer.tiler.context
    names = {name: gemm[name].buffer.name for name in "ab"}

    def say(message: str, taken: bool = True) -> None:
        context.explain("tile", message, gemm.loc, taken)

    def dearer(has: Callable[[Plan], object], otherwise: str) -> str:
        rival = next(((other, duration) for other, duration in ranked if has(other)), None)
        if rival is None:
            return otherwise
        return f"the best such plan, {rival[0]}, is reckoned at {rival[1]:,.1f} us, against {dict(ranked)[plan]:,.1f}"

    say(f"tiles of {plan.tile_m} x {plan.tile_n} go to {writer.share.blocks} persistent blocks")
    say(f"K comes to L1 {plan.tile_k} at a time and is multiplied {plan.step_k} at a time; the unit flag orders L0C")
    if not problem.is_static:
        say("a symbolic size is planned for as if it were large and aligned")
    if not plan.resident and (band := constant(writer.share.order.band) or 1) > 1:
        say(f"tiles are taken column by column in bands of {band} rows, so that operands stay in L2")
    if plan.resident:
        say(f"all of K of {names[plan.resident]} stays in L1 for a run of tiles")
    else:
        say(f"no operand stays in L1: {dearer(lambda p: p.resident, 'that does not fit, or saves too little')}", False)
    if plan.split_k:
        say(f"K is split into {writer.share.order.parts} parts, which the vector cores add up in order")
    else:
        say(f"K is not split: {dearer(lambda p: p.split_k, 'there are tiles enough, or K is too short')}", False)
    for name, feeder in zip("ab", writer.feeders, strict=True):
        operand: Operand = getattr(problem, name)
        rows = f"the rows of {names[name]} lie {operand.rows.pitch:,} bytes apart"
        if plan.feed(name) is Feed.PACK:
            say(f"{rows}, so the vector cores first copy it to aligned scratch")
        elif plan.feed(name) is Feed.RELAY:
            say(f"{rows}, so the vector cores read each tile and pass it on")
        elif operand.rows.alignment < context.platform.value("gm.sector"):
            why = dearer(lambda p, name=name: p.feed(name) is not Feed.DIRECT, "that would cost more than it saves")  # type: ignore[misc]
            say(f"{rows}, but it is not repacked: {why}", False)
        if feeder.reading.realigned:
            say(f"each row of {names[name]} is read from the start of its sector")
        if feeder.reading.bypass:
            say(f"{names[name]} is read once, so it bypasses L2")
    _explain_result(writer)


def _explain_result(writer: Writer) -> None:
    plan, epilogue, folded = writer.plan, writer.results.epilogue, writer.results.folded

    def say(message: str, taken: bool = True) -> None:
        writer.tiler.context.explain("tile", message, epilogue.loop.loc, taken)

    if not folded:
        reason = epilogue.obstacle or ("K is split" if plan.split_k else "the bias table is too small for a tile")
        say(f"the fixpipe does not finish the result: {reason}", False)
        if not plan.split_k:
            say("the vector cores finish each tile while the cube core makes the next")
        return
    steps = ["the bias comes from the bias table"] * bool(folded.bias) + ["the fixpipe applies the ReLU"] * folded.relu
    name = folded.out.buffer.name
    if not plan.through_ub:
        steps.append(f"the fixpipe writes {name}")
    else:
        steps.append(f"the vector cores write {name}, since the fixpipe alone would write its rows more slowly")
        steps += [f"it writes {plan.direct_rows} rows of each tile meanwhile"] * bool(plan.direct_rows)
    say("; ".join(steps))
