from fuzzer.shrink.calls import plainer_calls
from strategies.program.model import atoms
from tests.written import Writer


def test_a_window_never_shrinks_to_a_step_that_only_eager_takes():
    w = Writer()
    x, weight = w.input(2, 2, 1, 1), w.input(2, 1, 1, 1)
    program = w.program(w.call("conv_transpose2d", x, weight=weight, dilation=(2, 3)))
    proposed = {
        atom
        for edit in plainer_calls(program)
        if "dilation" in edit.arguments
        for atom in atoms(edit.arguments[-1])
    }
    assert min(proposed) == 1


def test_a_momentum_shrinks_to_a_fraction():
    w = Writer()
    statistics = {"running_mean": w.input(1), "running_var": w.input(1)}
    program = w.program(w.call("batch_norm", w.input(2, 1), **statistics, momentum=0.37))
    edits = (edit for edit in plainer_calls(program) if "momentum" in edit.arguments)
    assert {edit.arguments[-1] for edit in edits} == {1.0, 0.5, 0.4}
