"""Run an LLM agent's tool calls through the toolsidecar binary."""
