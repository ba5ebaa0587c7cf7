name: helpdesk
entry: triage

x-model: &model
  model: ${MODEL:-ollama:qwen3}

agents:
  triage:
    <<: *model
    instructions: >-
      You are the front desk of a bicycle shop. Hand questions about invoices and refunds to billing.
      Delegate questions about repairs to workshop, and pass its answer on. Answer nothing else yourself.
    handoff: [billing]
    delegate: [workshop]
  billing:
    <<: *model
    description: Invoices, payments and refunds.
    instructions: Refunds are given for 30 days after a purchase, and take 5 working days. Answer briefly.
  workshop:
    <<: *model
    description: Repairs, and what they cost.
    instructions: A puncture costs 12 euros and takes an hour. A full service costs 80 and takes two days. Answer briefly.

policy:
  - allow: {sender: user, recipient: triage}
  - allow: {sender: triage, recipient: [billing, workshop]}
