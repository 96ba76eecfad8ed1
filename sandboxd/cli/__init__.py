def main() -> None:
    import logging

    from ..config import Config
    from ..daemon import serve

    logging.basicConfig(level="WARNING", format="%(asctime)s %(message)s")
    logging.getLogger("sandboxd").setLevel("INFO")
    serve(Config())
