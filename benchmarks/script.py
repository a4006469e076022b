"""The script an engineer would write instead: python -m benchmarks.script URL to_sql|copy"""

import sys

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sqlalchemy as sa
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

RANK, ROUNDS, PENALTY = 64, 15, 10.0


def recommend(events: pd.DataFrame) -> pd.DataFrame:
    threadpool_limits(1, "blas")  # as implicit advises
    users, user_ids = pd.factorize(events.user_id)
    items, item_ids = pd.factorize(events.item_id)
    matrix = sp.csr_matrix((np.ones(len(users), np.float32), (users, items))).sign()
    model = AlternatingLeastSquares(RANK, PENALTY, alpha=2.0, iterations=ROUNDS, random_state=0)
    model.fit(matrix, show_progress=False)
    best, scores = model.recommend(np.arange(len(user_ids)), matrix, N=10)
    return pd.DataFrame(
        {
            "user_id": user_ids.repeat(10),
            "position": np.tile(np.arange(1, 11), len(user_ids)),
            "item_id": item_ids[best.ravel()],
            "score": scores.ravel(),
        }
    )


if __name__ == "__main__":
    engine = sa.create_engine(sys.argv[1])
    lists = recommend(pd.read_sql("SELECT user_id, item_id FROM events", engine))
    with engine.begin() as connection:
        if sys.argv[2] == "to_sql":
            lists.to_sql("script_lists", connection, if_exists="replace", index=False)
        else:
            lists[:0].to_sql("script_lists", connection, if_exists="replace", index=False)  # makes the table
            with connection.connection.cursor().copy("COPY script_lists FROM STDIN (FORMAT csv)") as copy:
                copy.write(lists.to_csv(index=False, header=False))
        connection.exec_driver_sql("CREATE INDEX script_lists_user ON script_lists (user_id)")
