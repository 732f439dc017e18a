from workbench import repair


@repair("fifty", types=["OrderPlaced"])
def one_more(event):
    if event.position % 12_000 == 0:
        event.data["lines"][0]["quantity"] += 1
