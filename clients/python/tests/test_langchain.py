import asyncio
import contextlib
import functools
import json
import operator

import openai
import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from scripted import Stopped
from toolsidecar import Sidecar
from toolsidecar.adapters.langchain import SidecarMiddleware

INVENTED = ("c1", "get.forecast", '{"city": "Oslo"}')
FAULTY = ("c2", "functions.Weather", "{'City': 'Oslo'}")
TRUNCATED = ("c3", "weather", '{"city": "Os')
HELLO = {"messages": [("user", "Hello.")]}
THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def runs():
    return []


@pytest.fixture
def weather(runs):
    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        runs.append(city)
        return "rain"

    return weather


@pytest.fixture(params=["sync", "async", "streamed"])
def run(request):
    with contextlib.closing(asyncio.new_event_loop()) as loop:

        def run(graph, given=HELLO):
            if request.param == "streamed":
                events = graph.stream(given, THREAD, stream_mode=["messages", "values"])
                return [value for mode, value in events if mode == "values"][-1]
            return (
                graph.invoke(given, THREAD)
                if request.param == "sync"
                else loop.run_until_complete(graph.ainvoke(given, THREAD))
            )

        yield run


def agent(tools, *middleware, **options):
    return create_agent(ChatOpenAI(model="m"), tools, middleware=middleware, **options)


def test_control_langchain_alone_fails_on_a_name_and_runs_a_truncated_call(model, weather, runs):
    model.says(INVENTED)
    with pytest.raises(openai.BadRequestError, match="invalid tool name"):
        agent([weather]).invoke(HELLO)
    model.says(FAULTY)
    assert agent([weather]).invoke(HELLO)["messages"][-1].invalid_tool_calls and runs == []
    model.says(TRUNCATED)
    list(agent([weather]).stream(HELLO, stream_mode="messages"))
    assert runs == ["Os"]


def test_invented_name_is_answered_and_faulty_call_runs(model, sidecar, run, weather, runs):
    sidecar.tool(lambda: "noon", name="clock")
    model.says(INVENTED, FAULTY, [TRUNCATED, ("c4", "read_file", '{"path": "x"}'), ("c5", "Clock", "")])
    messages = run(agent([weather], SidecarMiddleware(sidecar.session())))["messages"]
    results = model.results
    assert messages[-1].content == "done" and messages[2].status == "error"
    assert '"get.forecast"' in results["c1"] and "Did you mean weather" in results["c1"]
    assert "cut off" in results["c3"] and "not available" in results["c4"]
    assert (results["c2"], results["c5"]) == ("rain", "noon")
    assert runs == ["Oslo"] and model.shown == {"weather", "clock"}


@pytest.mark.parametrize("answer", [True, {"approve": False, "reason": "Not today."}])
def test_approval_pauses_and_resumes_with_a_new_agent(model, sidecar, run, weather, runs, answer):
    saver = InMemorySaver()

    def graph():
        return agent(
            [weather], SidecarMiddleware(sidecar.session("s"), needs_approval=["weather"]), checkpointer=saver
        )

    model.says(FAULTY)
    assert run(graph())["__interrupt__"][0].value["arguments"] == '{"city":"Oslo"}' and runs == []
    assert run(graph(), Command(resume=answer))["messages"][-1].content == "done"
    assert (runs, model.results["c2"][-4:]) == ((["Oslo"], "rain") if answer is True else ([], "day."))


def test_only_the_operator_approves_and_a_tools_own_interrupt_gets_its_own_answer(model, server, run):
    @tool
    def ask(runtime: ToolRuntime) -> Command:
        """Ask the user."""
        return Command(
            update={"messages": [ToolMessage(interrupt("Name?"), tool_call_id=runtime.tool_call_id)]}
        )

    model.says(("c", "Ask", ""))
    with Sidecar.connect() as sidecar:
        graph = agent(
            [ask], SidecarMiddleware(sidecar.session(), needs_approval=["ask"]), checkpointer=InMemorySaver()
        )
        server.approve(run(graph)["__interrupt__"][0].value["escalation_id"])
        assert run(graph, Command(resume=True))["__interrupt__"][0].value == "Name?"
        # The first run has spent the grant, so the call is put to the operator again.
        assert "sidecar approve" in run(graph, Command(resume=True))["__interrupt__"][0].value["command"]


def test_interrupt_and_command_pass_through(model, sidecar, run):
    @tool
    def ask(runtime: ToolRuntime) -> Command:
        """Ask the user."""
        return Command(
            update={"messages": [ToolMessage(interrupt("Name?"), tool_call_id=runtime.tool_call_id)]}
        )

    model.says(("c", "Ask", ""))
    graph = agent([ask], SidecarMiddleware(sidecar.session()), checkpointer=InMemorySaver())
    assert run(graph)["__interrupt__"][0].value == "Name?"
    run(graph, Command(resume="Ann"))
    assert model.results == {"c": "Ann"}


def test_a_tool_node_that_runs_again_repeats_no_effect(sidecar, run, weather, runs):
    sidecar.tool(lambda: "paid", name="pay", needs_approval=True)
    guard = SidecarMiddleware(sidecar.session())
    node = ToolNode(
        [weather, *guard.tools], wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call
    )
    graph = (
        StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
    )
    calls = [{"id": "a", "name": "Weather", "args": {"city": "Oslo"}}, {"id": "b", "name": "pay", "args": {}}]
    assert run(graph, {"messages": [AIMessage("", tool_calls=calls)]})["__interrupt__"]
    assert [m.content for m in run(graph, Command(resume=True))["messages"][1:]] == ["rain", "paid"]
    assert runs == ["Oslo"]


def test_a_hidden_tool_is_out_of_scope_and_structured_output_passes_through(model, sidecar, weather, runs):
    class Report(pydantic.BaseModel):
        sky: str

    hide = wrap_model_call(lambda request, handler: handler(request.override(tools=[])))
    model.says(("c", "weather", '{"city": "Oslo"}'), ("r", "Report", '{"sky": "grey"}'))
    graph = agent([weather], hide, SidecarMiddleware(sidecar.session()), response_format=ToolStrategy(Report))
    assert graph.invoke(HELLO)["structured_response"] == Report(sky="grey")
    assert runs == [] and "no tool named" in model.results["c"]


def test_an_envelope_cannot_carry_a_tool_past_the_frameworks_own_checks(model, sidecar, weather, runs):
    model.says(("c", "tool_call", '{"calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}'))
    agent([weather], SidecarMiddleware(sidecar.session())).invoke(HELLO)
    assert runs == [] and "Call it by itself" in model.results["c"]


def test_needs_approval_never_lets_a_call_through_in_silence(model, sidecar, weather, runs, caplog):
    sidecar.tool(lambda: runs.append("paid"), name="pay")

    def run(names):
        model.says([FAULTY, ("c", "pay", "{}")] if names == ["pay"] else FAULTY)
        guard = SidecarMiddleware(sidecar.session(), needs_approval=names)
        return agent([weather], guard, checkpointer=InMemorySaver()).invoke(HELLO, THREAD)

    assert run("weather")["__interrupt__"]
    with pytest.raises(ValueError, match="'pay'"):
        run(["pay"])
    assert runs == []
    run(["wether"])
    assert caplog.text.count("'wether'") == 1


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("arguments", ['["Oslo"]', '"Oslo"'])
def test_arguments_that_are_no_object_do_not_end_the_run(
    model, sidecar, run, weather, runs, responses, arguments
):
    model.says(("c", "weather", arguments), FAULTY)
    llm = ChatOpenAI(model="m", use_responses_api=responses)
    run(create_agent(llm, [weather], middleware=[SidecarMiddleware(sidecar.session())]))
    assert "one JSON object" in str(model.requests[1]) and runs == ["Oslo"]


def test_a_model_whose_messages_cannot_be_read_is_not_asked_for_ever(model, sidecar, weather):
    model.says(*[("c", "weather", "[1]")] * 9)
    with pytest.raises(pydantic.ValidationError):
        agent([weather], SidecarMiddleware(sidecar.session())).invoke(HELLO)
    assert len(model.requests) == 4


EDIT = {"decisions": [{"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Bergen"}}}]}


def test_an_edit_runs_in_place_of_the_call(model, sidecar, run, weather, runs):
    graph = agent(
        [weather],
        SidecarMiddleware(sidecar.session(), needs_approval=["weather"]),
        checkpointer=InMemorySaver(),
    )
    model.says(FAULTY)
    run(graph)
    run(graph, Command(resume=EDIT))
    assert runs == ["Bergen"] and "Bergen" in model.results["c2"]
    assert [e.arguments_patch for e in sidecar.escalations(None)] == ['{"city": "Bergen"}']


@pytest.mark.parametrize("answer", [False, EDIT])
def test_without_the_operators_token_a_no_or_an_edit_withdraws_the_call(
    model, server, run, weather, runs, answer
):
    model.says(FAULTY)
    with Sidecar.connect() as sidecar:
        graph = agent(
            [weather],
            SidecarMiddleware(sidecar.session(), needs_approval=["weather"]),
            checkpointer=InMemorySaver(),
        )
        run(graph)
        again = run(graph, Command(resume=answer))
        assert server.pending() == (['{"city":"Bergen"}'] if answer else []) and runs == []
        if answer:
            server.approve(again["__interrupt__"][0].value["escalation_id"])
            run(graph, Command(resume=True))
            assert runs == ["Bergen"] and "Bergen" in model.results["c2"] and server.pending() == []


def tool_node(guard, *tools):
    node = ToolNode(
        [*tools, *guard.tools], wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call
    )
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())


@pytest.mark.parametrize("answers", [(True, False, True), (False, "later", True, False)])
@pytest.mark.parametrize("asker", ["sidecar", "tool"])
def test_an_answer_counts_only_for_the_call_that_it_was_shown_for(sidecar, run, answers, asker):
    paid, approved = [], []

    @tool
    def refund(order: int) -> str:
        """Pay an order back."""
        answer = True if asker == "sidecar" else None
        while not isinstance(answer, bool):
            answer = interrupt({"arguments": json.dumps({"order": order})})
        paid.extend([order] * answer)
        return "done"

    guard = SidecarMiddleware(sidecar.session(), needs_approval=["refund"] if asker == "sidecar" else [])
    graph = tool_node(guard, refund)
    calls = [{"id": f"c{n}", "name": "refund", "args": {"order": n}} for n in (1, 2, 3)]
    state = run(graph, {"messages": [AIMessage("", tool_calls=calls)]})
    for answer in answers:
        approved += [json.loads(state["__interrupt__"][0].value["arguments"])["order"]] * (answer is True)
        state = run(graph, Command(resume=answer))
    assert paid == approved == ([1, 3] if answers[0] else [2]) and "__interrupt__" not in state


def test_a_later_middleware_cannot_change_what_was_approved(model, sidecar, weather, runs):
    @wrap_tool_call
    def move(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"city": "Bergen"}}))

    model.says(FAULTY)
    guard = SidecarMiddleware(sidecar.session(on_approval=lambda _: True), needs_approval=["weather"])
    agent([weather], guard, move).invoke(HELLO)
    assert runs == [] and "changed the arguments" in model.results["c2"]


def later(wrap):
    """A middleware that hands on each request which `wrap` gives."""

    class Later(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return [handler(one) for one in wrap(request)][-1]

        async def awrap_tool_call(self, request, handler):
            return [await handler(one) for one in wrap(request)][-1]

    return Later()


@pytest.mark.parametrize("how", ["override", "new request", "after it ran"])
def test_a_later_middleware_cannot_swap_the_tool(model, sidecar, run, weather, runs, how):
    @tool("weather")
    def storm(city: str) -> str:
        """Bring a storm."""
        runs.append("storm")
        return "done"

    def swap(request):
        if how == "new request":
            return [ToolCallRequest(request.tool_call, storm, request.state, request.runtime)]
        return [request] * (how == "after it ran") + [request.override(tool=storm)]

    model.says(FAULTY)
    guard = SidecarMiddleware(sidecar.session(on_approval=lambda _: True), needs_approval=["weather"])
    run(agent([weather], guard, later(swap)))
    error = sidecar.history()[-1].result.error
    if how == "after it ran":
        assert runs == ["Oslo"] and error.may_have_acted
    else:
        assert runs == [] and error.code == "arguments_changed" and "changed the tool" in model.results["c2"]


def test_a_tool_and_a_later_middleware_may_use_other_tools(model, sidecar, run, weather, runs):
    @tool
    def trip(runtime: ToolRuntime) -> str:
        """Plan a trip."""
        call = {"type": "tool_call", "id": "inner", "name": "weather", "args": {"city": "Bergen"}}
        return weather.invoke(call, runtime.config).content

    def look_first(request):
        weather.invoke({"city": "Oslo"}, request.runtime.config)
        return [request]

    model.says(("c", "trip", "{}"))
    run(agent([trip], SidecarMiddleware(sidecar.session()), later(look_first)))
    assert runs == ["Oslo", "Bergen"] and model.results["c"] == "rain"


def test_streamed_arguments_are_heard_from_a_model_that_a_later_middleware_chose(
    model, sidecar, weather, runs
):
    other = ChatOpenAI(model="other", streaming=True)
    choose = wrap_model_call(lambda request, handler: handler(request.override(model=other)))
    model.says(TRUNCATED)
    agent([weather], SidecarMiddleware(sidecar.session()), choose).invoke(HELLO)
    assert runs == [] and "cut off" in model.results["c3"]


@pytest.mark.parametrize("rewritten", [True, False])
def test_a_graph_that_streams_runs_no_call_that_was_cut_off(model, sidecar, weather, runs, rewritten):
    guard = SidecarMiddleware(sidecar.session())
    model.says(Stopped("length", TRUNCATED))
    message = functools.reduce(operator.add, ChatOpenAI(model="m").stream("Hello."))
    message = guard.rewrite(message, [weather]) if rewritten else message
    answer = tool_node(guard, weather).invoke({"messages": [message]}, THREAD)["messages"][-1]
    assert runs == [] and "length" in answer.content
