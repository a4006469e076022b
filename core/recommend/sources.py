"""Where an entry of a list came from."""

SOURCES = ("history", "user_features", "popular", "item_features", "pinned", "baskets", "likeness")
HISTORY, USER_FEATURES, POPULAR, ITEM_FEATURES, PINNED, BASKETS, LIKENESS = range(len(SOURCES))
