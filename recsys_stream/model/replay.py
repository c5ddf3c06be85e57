from recsys_stream.jit import step
from recsys_stream.model.layout import Model


@step
def replay_due(model: Model) -> None:
    pass


@step
def forget_user(model: Model, user: int) -> None:
    pass
