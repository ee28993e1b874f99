"""Functions whose bytecode is far from the order of their source. They are never run."""


async def polls(source):
    while True:
        await source.get()
        source.step()


async def loops_after_async_for(source):
    async for item in source:
        await item
    for item in source:
        item.step()
    while source.more():
        await source.get()


async def nests_async_for(source):
    for _ in range(3):
        async for batch in source:
            async for item in batch:
                item.step()
            batch.step()
        source.step()
    return [item async for item in source]


async def leaves_async_for(source):
    async for item in source:
        if item.skip():
            continue
        async with item:
            if await item.last():
                break
    else:
        await source.close()
    source.step()


async def yields(source):
    async for item in source:
        yield await item


def delegates(sources):
    for source in sources:
        yield from source


def retries(source):
    while True:
        try:
            return source.get()
        except MemoryError:
            source.shrink()


async def retries_a_few_times(source):
    for _ in range(3):
        try:
            await source.get()
            break
        except MemoryError:
            await source.shrink()
    source.step()


def loops_in_a_handler(source):
    try:
        source.get()
    except MemoryError:
        for item in source:
            try:
                item.drop()
            except KeyError:
                continue
    else:
        for item in source:
            item.step()
    finally:
        source.close()


def ends_with_a_loop(source):
    for _ in range(3):
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            item.step()
    for item in source:
        while item.more():
            item.step()
