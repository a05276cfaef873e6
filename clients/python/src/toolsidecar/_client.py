"""The entry points: start or find a sidecar, offer functions, and open sessions."""

from __future__ import annotations

import math
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar, cast, overload

from . import _operator
from ._approvals import Approvals, Approver
from ._connection import Connection
from ._endpoint import ConnectOptions, StrPath, discover
from ._errors import SidecarError, require_known
from ._functions import make_function
from ._process import Process
from ._scope import Scope, as_list, to_duration
from ._session import AsyncSession, Session
from ._threads import off_loop
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", Session, AsyncSession)


class ToolOptions(TypedDict, total=False):
    # These three replace what the function's name, docstring and hints say.
    name: str
    description: str
    schema: Mapping[str, Any] | None
    read_only: bool
    idempotent: bool
    needs_approval: bool
    # A CEL expression, such as "string(args.order)". Calls with one value are one effect, which happens once.
    effect_key: str
    # The seconds that it may go without a result or progress, in place of two minutes.
    timeout: float | None


class _Base(Generic[S]):
    _session_class: ClassVar[type]

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @classmethod
    def start(
        cls,
        config: StrPath | Mapping[str, Any] | None = None,
        *,
        workspace: StrPath | None = None,
        state_dir: StrPath | None = None,
        binary: StrPath | None = None,
        reconnect_timeout: float = 30,
    ) -> Self:
        """Start a sidecar that ends with this process at the latest, and is started again if it dies.

        `config` is a file, or its content as a dict. The process holds the operator's token.
        Processes that start one on the same state folder share it, and it ends with the last of them.
        """
        process = Process(config, workspace, state_dir, binary)
        return cls(Connection(process.endpoint(), reconnect_timeout, process))

    @classmethod
    def connect(
        cls, address: str | None = None, *, reconnect_timeout: float = 30, **options: Unpack[ConnectOptions]
    ) -> Self:
        """Find a running sidecar: at `address`, at $SIDECAR_ADDRESS, or by the workspace's state folder.

        A call rides out `reconnect_timeout` seconds without a sidecar.
        """
        return cls(Connection(discover(address, options), reconnect_timeout))

    @property
    def address(self) -> str:
        return self._connection.endpoint.address

    @property
    def stub(self) -> SidecarServiceStub:
        """The generated, blocking stub, for RPCs that have no method here. Pass it `metadata()`."""
        return self._connection.stub

    def metadata(self, *, operator: bool = False) -> tuple[tuple[str, str], ...]:
        """The token and the current trace, as gRPC metadata."""
        return self._connection.metadata(operator=operator)

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...

    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Offer a function, sync or async, to this process's sessions, and return it unchanged.

        Its name, docstring and type hints describe it. A later tool of the same name replaces it.
        """
        require_known(options, ToolOptions)
        local_names = sys._getframe(1).f_locals
        fields: dict[str, Any] = dict(options)
        schema, timeout = fields.pop("schema", None), fields.pop("timeout", None)

        def add(function: F) -> F:
            spec = pb.HostedTool(**fields, timeout=to_duration(timeout) if timeout else None)
            self._connection.add(make_function(function, spec, schema, local_names))
            return function

        return add if function is None else add(function)

    def remove_tool(self, name: str) -> None:
        """Withdraw a function from this process's sessions. It raises KeyError if there is none."""
        self._connection.remove(name)

    def session(
        self,
        id: str | None = None,
        *,
        tools: Sequence[str] | None = None,
        builtins: bool | Sequence[str] = False,
        disabled: Sequence[str] = (),
        deferred: Sequence[str] = (),
        planning: bool = False,
        principal: str = "",
        labels: Mapping[str, str] | None = None,
        credentials: Mapping[str, str] | None = None,
        on_approval: Approver | None = None,
        approval_wait: float = math.inf,
        timeout: float | None = None,
        hold_repeats: bool | None = None,
        yield_after: float | None = None,
    ) -> S:
        """Open a session, by default a new one. Pass its `id` to go on with it in another process.

        It offers the process's functions and the MCP and API tools, or else the patterns in `tools`.
        `builtins` adds patterns, or with True all that the sidecar has. `timeout` is the
        seconds that each attempt may take, in place of the tool's own or the default of two minutes.

        Tools that match a pattern in `deferred` are shown to the model once `search_tools` has found them.

        `credentials` are the end user's own tokens, by name. The sidecar never stores or shows them.

        A call that needs approval is put to `on_approval`, which returns True, False, a Decision, or
        None to leave it to the operator. Otherwise the call prints the command that approves it and
        waits for `approval_wait` seconds, after which its status is APPROVAL_REQUIRED.

        `hold_repeats=False` lets a write run although it may repeat one whose outcome is not known.
        With `yield_after`, a call that takes more seconds is RUNNING, and the model is shown `wait_call`.
        """
        endpoint = self._connection.endpoint
        if on_approval and not (endpoint.operator_token or endpoint.token):
            raise SidecarError("on_approval needs the operator's token; pass operator_token= to connect()")
        if isinstance(builtins, bool):
            builtins = ["*"] if builtins else []
        session = pb.Session(
            id=id or uuid.uuid4().hex,
            planning=planning,
            principal=principal,
            labels=labels,
            credentials=credentials,
            disabled_tools=as_list(disabled),
            deferred_tools=as_list(deferred),
            hold_repeats=hold_repeats,
        )
        allowed = None if tools is None else as_list(tools)
        approvals = Approvals(self._connection, on_approval)
        scope = Scope(
            self._connection,
            session,
            allowed,
            as_list(builtins),
            approvals,
            approval_wait,
            timeout,
            yield_after,
        )
        return cast(S, self._session_class(scope))


class Sidecar(_Base[Session], _operator.Operator):
    """A client for blocking code. Threads may share it, and it survives a fork."""

    _session_class = Session

    def close(self) -> None:
        """Withdraw the functions, and stop the sidecar if this client started it."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSidecar(_Base[AsyncSession], _operator.AsyncOperator):
    """`Sidecar` for asyncio. Only `start` and `connect` block, for as long as a start takes."""

    _session_class = AsyncSession

    async def close(self) -> None:
        await off_loop(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
