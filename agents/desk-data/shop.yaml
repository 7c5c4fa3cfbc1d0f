# Made-up customers and their orders.
customers:
  asha@example.com: {id: C1, name: Asha, code: "246810"}
  ravi@example.com: {id: C2, name: Ravi, code: "135791"}

orders:
  C1:
    A1001: {items: [mango pickle, kaju katli, walnut brownie], total: 1200, status: delivered}
    A1002: {items: [sourdough loaf], total: 250, status: out for delivery}
  C2:
    A2001: {items: [plum cake], total: 800, status: being baked}
