"""A small HistFactory workspace with every modifier type."""


def create_workspace(*settings, poi="mu"):
    def create_modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    top = [
        create_modifier("lumi", "lumi"),
        create_modifier("jes", "histosys", {"hi_data": [33, 21], "lo_data": [28, 19.5]}),
        create_modifier("jes", "normsys", {"hi": 1.1, "lo": 0.85}),
        create_modifier("stat", "staterror", [3, 0]),
    ]
    first_samples = [
        {"name": "signal", "data": [4, 6], "modifiers": [create_modifier("mu", "normfactor")]},
        {"name": "top", "data": [30, 20], "modifiers": top},
        {
            "name": "fakes",
            "data": [5, 8],
            "modifiers": [create_modifier("own", "shapesys", [1, 2])],
        },
    ]
    second_samples = [
        {"name": "top", "data": [9], "modifiers": [create_modifier("stat", "staterror", [2])]},
        {"name": "free", "data": [3], "modifiers": [create_modifier("free", "shapefactor")]},
    ]
    lumi = {"name": "lumi", "auxdata": [1.02], "sigmas": [0.03], "inits": [1], "bounds": [[0, 2]]}
    parameters = list({setting["name"]: setting for setting in (lumi, *settings)}.values())
    return {
        "channels": [
            {"name": "z", "samples": first_samples},
            {"name": "a", "samples": second_samples},
        ],
        "observations": [{"name": "a", "data": [11]}, {"name": "z", "data": [41, 30]}],
        "measurements": [{"name": "main", "config": {"poi": poi, "parameters": parameters}}],
        "version": "1.0.0",
    }
