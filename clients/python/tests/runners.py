"""Runs an agent of each framework. Each is imported when it is used, since no virtualenv has them all."""

import asyncio


def openai_agents(session, tools, prompt, **options):
    from agents import Agent, Runner, function_tool
    from toolsidecar.adapters.openai_agents import attach

    agent = Agent(name="a", model="m", tools=list(map(function_tool, tools)))
    asyncio.run(Runner.run(attach(agent, session, **options), prompt))


def langchain(session, tools, prompt, **options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from toolsidecar.adapters.langchain import SidecarMiddleware

    agent = create_agent(ChatOpenAI(model="m"), tools, middleware=[SidecarMiddleware(session, **options)])
    agent.invoke({"messages": [("user", [{"type": "text", "text": prompt}])]})


def pydantic_ai(session, tools, prompt, **options):
    from pydantic_ai import Agent
    from toolsidecar.adapters.pydantic_ai import SidecarCapability

    agent = Agent("openai-chat:m", tools=tools, capabilities=[SidecarCapability(session, **options)])
    asyncio.run(agent.run(prompt))


def adk(session, tools, prompt, **options):
    from google.adk import Agent
    from google.adk.runners import InMemoryRunner
    from toolsidecar.adapters.google_adk import attach

    agent = attach(Agent(name="a", model="gemini-2.5-flash", tools=tools), session, **options)
    asyncio.run(InMemoryRunner(agent).run_debug(prompt, quiet=True))


RUNNERS = {"openai-agents": openai_agents, "langchain": langchain, "pydantic-ai": pydantic_ai, "adk": adk}
