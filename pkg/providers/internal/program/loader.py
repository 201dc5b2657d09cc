if False:  # only for the type checker: code starts sooner, and finds no name of ours
    from types import TracebackType


def _load() -> None:
    """Run the source on descriptor 3 as __main__."""
    import sys

    name = "<code>"
    with open(3, encoding="utf-8-sig") as pipe:
        source = pipe.read()

    def report(kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None") -> None:
        # Imported late: they take longer than most code runs.
        import linecache
        import traceback

        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        while trace and trace.tb_frame.f_code.co_filename != name:
            trace = trace.tb_next
        traceback.print_exception(kind, error, trace)

    sys.excepthook = report
    del globals()["_load"]
    exec(compile(source, name, "exec"), globals())


_load()
