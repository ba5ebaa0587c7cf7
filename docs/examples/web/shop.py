from agentkit import tool


@tool(approval="ask")
async def refund(order: int) -> str:
    """Refund an order, by its number."""
    return f"Order {order} is refunded."
