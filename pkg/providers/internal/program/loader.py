if False:  # only for the type checker: code starts sooner, and finds no name of ours
    from types import TracebackType


def _load() -> None:
    """Run the file that is the first argument as Python would, but with the working folder first on the path."""
    import sys

    # These are loaded already. An import could find a file of the working folder's instead.
    getcwd, machinery = sys.modules["posix"].getcwd, sys.modules["_frozen_importlib_external"]
    if sys.path[:1] == [""]:  # which would follow a chdir
        sys.path[0] = getcwd()

    del sys.argv[0]
    path = sys.argv[0]
    with open(path, "rb") as file:
        source = file.read()

    def report(kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None") -> None:
        while trace and trace.tb_frame.f_code.co_filename == "<string>":
            trace = trace.tb_next
        sys.__excepthook__(kind, error.with_traceback(trace), trace)

    sys.excepthook = report
    del globals()["_load"]
    globals().update(__file__=path, __cached__=None, __loader__=machinery.SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec"), globals())


_load()
