name: support
instructions: You are a shop's support agent. Use the tools, and answer briefly.
model: ${MODEL:-openai:gpt-5-mini}
tools: [desk.py:refund]
store:
  use: sqlite
  path: ${SUPPORT_DB:-support.db}
