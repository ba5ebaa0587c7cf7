name: remember
instructions: >-
  When the user asks you to remember something, call remember with the whole sentence,
  like {"content": "The user's cat is called Tom."}. Answer a question from the long-term memory.
model:
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct
model_settings: {temperature: 0}
memory:
  use: lance
  path: ./memory
recall:
  scopes: [user]
  tools: true
tool_selection: [remember]  # A model this small picks the wrong tool when it has several.
limits:
  turns: 6
  output_tokens: 1024
