# The MCP server of triage.yaml: `crumb-agents mcp menu.yaml` serves these tools.
tools:
  check_allergens:
    description: The allergens that one product contains, or may contain.
    parameters:
      product: {type: string, description: For example mango pickle}
    data:
      mango pickle: Contains mustard. No nuts.
      kaju katli: Contains cashews and milk. May contain peanuts.
      walnut brownie: Contains walnuts, egg, milk and wheat.
    template: >-
      {{ data[args.product | trim | lower] or fail('no such product; the list has ' ~ data | join(', ')) }}
