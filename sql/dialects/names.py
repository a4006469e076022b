"""What the name of a table or column suggests. Each constant is a list of words, as a regular expression."""

import re

USER = (
    "user|customer|cust|client|member|account|listener|viewer|buyer|visitor|person|people|profile|subscriber|"
    "reader|shopper|player|student|fan|patron|guest|who|uid"
)
ITEM = (
    "item|product|prod|sku|stock|movie|film|article|track|artist|band|song|album|book|isbn|video|game|course|"
    "asin|content|post|listing|catalog|catalogue|good|what|iid"
)
TIME = "time|timestamp|date|datetime|at|on|ts|when|day|epoch"
TAG = "tag|label|genre|category|keyword|topic"
PERSONAL = "age|gender|sex|occupation|job|country|city|email|birth|zip"
GOODS = "title|price|brand|genre|description|category|author|release"
FOLLOWER = "follower|subscriber|fan|source|from|requester"
FOLLOWED = "followed|followee|following|friend|leader"
BASKET = "order|invoice|basket|cart|session|transaction|receipt|checkout"
KEY = "id|uuid|guid|key|code|sku|isbn|ean|upc|asin"


def words_of(name: str) -> list[str]:
    """In lower case. Words end at punctuation, before a capital and before a number."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)", " ", name).lower().split()


def hints(name: str, words: str) -> bool:
    """Whether one of the name's words is among `words`, so `CustomerID` and `customers` both say `customer`."""
    return bool(re.search(rf"\b({words})(e?s|id|no|code)?\b", " ".join(words_of(name))))


def names_an_id(name: str) -> bool:
    """`customer` and `article_no` do; `item_price` does not."""
    words = words_of(name)
    return bool(words) and hints(words[-1], f"{KEY}|no|nr|number|{USER}|{ITEM}")
