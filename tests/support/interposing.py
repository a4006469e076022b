"""Making something happen at an exact point of a run."""


def during(monkeypatch, owner, name, action):
    """Does `action` once, just before the next call of owner.name."""
    original, pending = getattr(owner, name), [action]

    def interposed(*arguments, **options):
        while pending:
            pending.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, interposed)


def raiser(error):
    def fail():
        raise error

    return fail
