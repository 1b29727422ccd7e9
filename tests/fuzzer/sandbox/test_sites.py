import json
import subprocess

import pytest
import torch

from fuzzer.backends.loader import load_module
from fuzzer.backends.refusals import CAPTURE, Refusals
from fuzzer.sandbox.sites import explanation, frames, shortened, site

INVALID = (
    "[ONNXRuntimeError] : 10 : INVALID_GRAPH : This is an invalid model. Type Error: Type "
    "'tensor({})' of input parameter ({}) of operator ({}) in node ({}) is invalid."
)
TOP_K = (
    "Exception from src/inference/src/cpp/core.cpp:117:\n"
    "Exception from src/inference/src/dev/plugin.cpp:54:\n"
    "Check 'top_k >= 1' failed at src/plugins/intel_cpu/src/nodes/topk.cpp:{}:\n"
    "TopK node with name '{}' K (0) must be greater or equal to 1.\n\n\n"
)
# This was recorded on IREE 3.14, and has been cut down.
STACK_DUMP = """Error invoking IREE compiler tool iree-compile
Error code: -6
Diagnostics:
Stack dump:
 #0 0x00007f73c73747fb llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) Signals.cpp:0:0
#14 0x00007f73c84f587d mlir::torch::Torch::(anonymous namespace)::{0}Pass::runOnOperation() {0}.cpp:0:0
#15 0x00007f73c791763c mlir::detail::OpToOpPassAdaptor::run(mlir::Pass*, bool) Pass.cpp:0:0
#21 0x00007f73c90f02c0 mlir::iree_compiler::AutoPipelinePass::runOnOperation() AutoPipeline.cpp:0:0
"""  # noqa: E501


def caught(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("it did not raise")


def convert(message):
    raise ValueError(message)


def native(message):
    """Raises from C, as an extension does."""
    (_ for _ in ()).throw(RuntimeError(message))


def from_native(message):
    error = caught(native, message)
    error.__traceback__.tb_next.tb_next = None
    return error


def test_a_raise_is_known_by_its_frame_whatever_it_says():
    sites = {site(caught(convert, message)) for message in ("bad shape [2, 3]", "other words")}
    assert len(sites) == 1
    assert sites.pop().endswith("test_sites.py:convert")


def test_a_path_starts_at_its_package():
    error = caught(torch.nn.functional.dropout, torch.ones(1), 2.0)
    assert site(error) == "ValueError at torch/nn/functional.py:dropout"


def test_a_file_that_is_loaded_without_an_import_is_generated(tmp_path):
    def run(name):
        (path := tmp_path / name).write_text("def call():\n    raise ValueError\n")
        module = {"__file__": str(path)}
        exec(compile(path.read_text(), path, "exec"), module)
        module["call"]()

    assert site(caught(run, "c5v2.py")) == site(caught(run, "csaj.py"))
    assert site(caught(load_module(str(tmp_path / "c5v2.py")).call)).endswith("c5v2.py:call")


def called(function, x):
    return function(x)


def in_a_branch(function, x):
    return torch.cond(x.sum() > 0, function, function, (x,))


def in_a_block(function, x):
    with torch.no_grad():
        return function(x)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("around", [called, in_a_branch, in_a_block])
def test_errors_of_fake_tensors_are_told_apart_although_dynamo_hides_their_causes(around, dynamic):
    def error_of(function):
        torch.compiler.reset()
        compiled = torch.compile(around, backend="eager", fullgraph=True, dynamic=dynamic)
        return caught(compiled, function, torch.ones(2, 3))

    calls = (
        lambda x: x.mm(x),
        lambda x: x.view(7),
        lambda x: torch.cat([x, x.t()]),
        lambda x: x + x.t(),
    )
    errors = list(map(error_of, calls))
    found = set(map(site, errors))
    assert len(found) == len(calls)
    assert not any("_dynamo" in each for each in found)
    assert not any(map(Refusals(CAPTURE), errors))


def test_the_end_of_the_chain_is_the_cause():
    outer, middle = RuntimeError("export failed"), RuntimeError("step 2 failed")
    outer.__cause__, middle.inner_exception = middle, caught(convert, "no such axis\n\nAdvice")
    assert site(outer) == site(middle.inner_exception)
    assert explanation(outer) == "ValueError: no such axis"


def test_a_chain_may_loop():
    error = caught(convert, "")
    error.__cause__ = error
    assert explanation(error) == "ValueError"


@pytest.mark.parametrize(
    "body", [lambda: torch._check(False), lambda: json.loads("{"), lambda: eval("1 / 0")]
)
def test_a_frame_that_raises_for_its_caller_is_passed_over(body):
    assert "test_sites.py:<lambda>" in site(caught(body))


def test_pythons_own_errors_do_not_quote_the_program():
    assert len({site(caught(lambda key: {}[key], key)) for key in ("first value", 1.5)}) == 1


def test_an_aside_about_a_value_is_no_part_of_a_site():
    message = "a variable has been modified: [torch.FloatTensor [1]]{} is at version 1"
    asides = ("", ", which is output 0 of AsStrided,")
    assert len({site(from_native(message.format(aside))) for aside in asides}) == 1


def test_a_clause_that_is_repeated_for_each_dimension_counts_once():
    clause = "expected size 2==2, stride 1==2 at dim=0; "
    once, thrice = (site(from_native(f"{clause * n}Error in op")) for n in (1, 3))
    assert once == thrice and "stride" in once


def test_onnxruntime_errors_differ_by_operator_and_not_by_node():
    add = site(from_native(INVALID.format("bool", "x", "Add", "node_add")))
    assert add == site(from_native(INVALID.format("int8", "val_1", "Add", "node_add_7")))
    assert add != site(from_native(INVALID.format("bool", "x", "Relu", "node_relu")))


def test_openvino_errors_are_known_by_their_innermost_file():
    error = from_native(TOP_K.format(2087, "aten::topk/TopK"))
    assert site(error) == site(from_native(TOP_K.format(2101, "aten::topk/TopK_3")))
    assert ":native: topk.cpp Check failed at TopK node" in site(error)
    assert explanation(error).startswith("RuntimeError: Check 'top_k >= 1' failed")
    assert str(frames(error)[0]) == "topk.cpp:2087"


@pytest.mark.parametrize(
    "name",
    [
        "llvm::Value* tvm::codegen::CodeGenLLVM::CreateAdd(tvm::PrimType, llvm::Value*)",
        "void tvm::codegen::(anonymous namespace)::CodeGenLLVM<A, B>::CreateAdd(T) [with T = int]",
    ],
)
def test_tvm_errors_are_known_by_their_native_frame(name):
    code = compile("1 / 0", "/project/src/target/llvm/codegen_llvm.cc", "eval")
    error = caught(eval, code.replace(co_name=name), {})
    function = "tvm::codegen::CodeGenLLVM::CreateAdd"
    assert site(error) == f"ZeroDivisionError at codegen_llvm.cc:{function}"
    assert frames(error)[0].function == function


def test_a_crash_of_an_mlir_compiler_is_known_by_its_innermost_pass():
    error = caught(convert, STACK_DUMP.format("Decompose"))
    assert site(error) == "ValueError at Decompose.cpp:DecomposePass: Stack dump"
    assert str(frames(error)[0]) == "Decompose.cpp:0 DecomposePass"
    assert explanation(error) == "ValueError: Stack dump: … (crashed)"


def test_our_own_frames_are_no_location():
    error = caught(shortened, None, 1)
    assert [frame.function for frame in frames(error)] == ["caught"]


def test_compile_errors_differ_by_their_first_diagnostic():
    def failed(file, diagnostic):
        error = caught(convert, f"C++ compile error\n\nOutput:\n{file}:31:9: error: {diagnostic}\n")
        error.__cause__ = subprocess.CalledProcessError(1, ["g++", file])
        return error

    undeclared = failed("/tmp/a/c1.cpp", "'tmp3' was not declared in this scope")
    assert site(undeclared) == site(failed("/b/c2.cpp", "'tmp9' was not declared in this scope"))
    assert site(undeclared) != site(failed("/tmp/a/c1.cpp", "no match for 'operator+'"))
    assert explanation(undeclared) == "ValueError: error: 'tmp3' was not declared in this scope"


def test_a_quoted_traceback_ends_with_the_cause():
    message = (
        "The following operation failed in the TorchScript interpreter.\n"
        "Traceback of TorchScript (most recent call last):\n"
        '  File "<subject>", line 5, in forward\n\n    return x.t()\n'
        "RuntimeError: t() expects a tensor with <= 2 dimensions\n"
    )
    assert site(from_native(message)).endswith(": RuntimeError expects tensor with dimensions")


def test_an_explanation_is_one_short_line():
    line = explanation(caught(convert, "start\n" + "x " * 500 + "\nend"))
    assert line.startswith("ValueError: start x")
    assert line.endswith("x end")
    assert len(line) < 310
