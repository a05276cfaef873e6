# yaml-language-server: $schema=sidecar.schema.json
# Every key is optional. Check this file with: sidecar doctor --config sidecar.yaml

# MCP servers, as in any MCP client. Their tools are named mcp__SERVER__TOOL.
mcpServers:
#  wiki: {url: "https://wiki.example.com/mcp", headers: {Authorization: "Bearer ${WIKI_TOKEN}"}}
#  tracker: {command: tracker-mcp, args: [--stdio]}

# For each session. These are the defaults.
limits: {per_second: 100, repeats: 8}

# The strictest rule that matches wins. Decide on the calls that ask with: sidecar approvals
policy:
  rules:
    - {tools: ["mcp__*__drop_*"], decision: deny, reason: Nothing is dropped by an agent.}

# When a write loses its answer, its repeats are held until somebody knows whether it acted. This lets no session
# opt out of that. List such calls with: sidecar history --unresolved
effects: {hold_repeats: true}

# Ask before a write goes to an address that only untrusted text, such as a mail or a web page, has named.
# With shadow it only records what it would have asked. Remove that once your tools have their destinations.
flow: {mode: ask, trust_user_text: true, shadow: true}

# For each tool that pays or sends: what makes two calls the same, how to check on one, and where it sends to.
#tools:
#  refund:
#    effect_key: string(args.order)
#    verify: {tool: find_refund, arguments: '{"order": args.order}', applied: output.found}
#  mcp__mail__send: {destinations: [to, cc]}

# A limit on a sum, over all sessions.
#quotas:
#  - {name: daily refunds, tools: [refund], per: session.principal, amount: args.amount, max: 500, window: 24h, over: ask}

# People who may approve some calls, each with a token of their own.
#approvers:
#  support-lead: {token_file: /run/secrets/support-lead, tools: [refund], when: 'args.amount <= 1000'}

# Commands can write only to the workspace, and reach only these hosts.
sandbox:
  network: {allow: []}

# A secret is sent only to its hosts, and is redacted everywhere.
#secrets:
#  GITHUB_TOKEN: {hosts: [api.github.com]}
