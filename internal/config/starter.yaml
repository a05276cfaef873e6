# yaml-language-server: $schema=sidecar.schema.json
# Every key is optional. Check this file with: sidecar doctor --config sidecar.yaml

# MCP servers, as in any MCP client. Their tools are named mcp__SERVER__TOOL.
mcpServers:
#  wiki: {url: "https://wiki.example.com/mcp", headers: {Authorization: "Bearer ${WIKI_TOKEN}"}}
#  tracker: {command: tracker-mcp, args: [--stdio]}

# For each session. These are the defaults.
limits: {per_turn: 120, per_second: 100, repeats: 8}

# The strictest rule that matches wins. Decide on the calls that ask with: sidecar approvals
policy:
  rules:
    - {tools: ["mcp__*__drop_*"], decision: deny, reason: Nothing is dropped by an agent.}

# Commands can write only to the workspace, and reach only these hosts.
sandbox:
  network: {allow: []}

# A secret is sent only to its hosts, and is redacted everywhere.
#secrets:
#  GITHUB_TOKEN: {hosts: [api.github.com]}
