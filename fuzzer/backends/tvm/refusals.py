"""The exceptions with which TVM, or the tracer in front of it, declines a program."""

from fuzzer.backends.refusals import Refusal, Refusals

# An exception from inside these calls was raised by PyTorch, before TVM saw a graph.
CAPTURES = r"fx/_symbolic_trace.py:symbolic_trace|export/\w+.py:(export|run_decompositions)"
IN_CAPTURE = Refusal("BaseException", site=rf"(?m)/torch/({CAPTURES})$")

IMPORTER = r"/tvm/relax/frontend/torch/\w+.py:"
DECLINES = (
    r"(?i)unsupported|not (yet )?(supported|accepted)|only .*(accepts|is supported)|supports only"
)

LISTED = Refusals(
    (
        Refusal("NotImplementedError"),
        Refusal("AssertionError", site=IMPORTER, text=DECLINES),
        Refusal("ValueError", site=IMPORTER, text=DECLINES),
        # This leaves out Python's own "unsupported operand", which is a bug in the importer.
        Refusal("TypeError", site=IMPORTER, text="^Unsupported"),
        Refusal("ValueError", site="/topi/image/resize.py:", text="Unknown resize method"),
        Refusal("InternalError", site=r"/sort\.cc:", text="^Unsupported (in|out)put dtype"),
        Refusal("InternalError", site=r"/op\.cc:", text=r"^Data type \S+ not supported"),
        Refusal("InternalError", text=r"only supports? .* for now"),
        Refusal("InternalError", text=r"Unsupported torch op\("),  # MSC's code generator
        Refusal("AssertionError", site=IMPORTER + "_interpolate$"),  # antialias, recomputed scales
        Refusal("AssertionError", site=IMPORTER + "from_fx$", text="^Provided inputs"),  # defaults
        Refusal("ValueError", site=IMPORTER + "_scaled_dot_product_attention$"),  # other ranks
    )
)


def refuses(error: BaseException) -> bool:
    return LISTED(error) or IN_CAPTURE.matches(error)
