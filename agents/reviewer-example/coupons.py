COUPONS = {"SAVE20": 20}


def discounted(total: int, code: str) -> int:
    percent = COUPONS.get(code, 0)
    return total * (1 - percent)
