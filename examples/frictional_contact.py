"""An elastic pad on a floor with Coulomb friction, pressed down and dragged tangentially.

Each node's contact force lies in a cone: its tangential component is at most FRICTION times its
normal component. De Saxcé's operator makes Coulomb's law a variational inequality on those cones.
It is not monotone, which the certificate does not require.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import halfstep as hs

NODES_PER_SIDE, FRICTION = 17, 0.4
INDENTATION, TRANSLATION, ROTATION = 0.4, 0.07, 0.08


def build_pad():
    """Return the nodes, their compliance, and each one's gap and slip if there were no floor."""
    grid = np.linspace(-1, 1, NODES_PER_SIDE)
    nodes = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    # As in an elastic half-space, the displacement is inversely proportional to the distance.
    compliance = 1 / np.hypot(cdist(nodes, nodes), 0.3 * (grid[1] - grid[0]))
    x, y = nodes.T
    return (
        nodes,
        compliance,
        np.c_[(x**2 + y**2) / 4 - INDENTATION, TRANSLATION - ROTATION * y, ROTATION * x],
    )


def solve_contact(compliance, free_displacement):
    """Return each node's force and displacement: one normal, then two tangential components."""
    cone_scaling = np.array([1, FRICTION, FRICTION])  # maps the standard cone to the friction cone

    def evaluate_operator(z):
        displacements = compliance @ (cone_scaling * z) + free_displacement
        displacements[:, 0] += FRICTION * np.linalg.norm(displacements[:, 1:], axis=1)
        return cone_scaling * displacements

    result = hs.solve(
        evaluate_operator,
        np.zeros_like(free_displacement),
        domain=hs.SecondOrderCone(axis=1),
        tol=1e-10,
    )
    assert result.success, result.message
    return cone_scaling * result.x, compliance @ (cone_scaling * result.x) + free_displacement


def main(output_path="frictional_contact.png"):
    nodes, compliance, free_displacement = build_pad()
    forces, displacements = solve_contact(compliance, free_displacement)
    is_in_contact, is_sliding = (
        forces[:, 0] > 0,
        np.linalg.norm(displacements[:, 1:], axis=1) > 1e-7,
    )
    contact_states = {
        "Sticks": is_in_contact & ~is_sliding,
        "Slides": is_in_contact & is_sliding,
        "Apart": ~is_in_contact,
    }
    print(", ".join(f"{name}: {mask.sum()} nodes" for name, mask in contact_states.items()))

    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"aspect": 1})
    mesh = left.pcolormesh(
        *(a.reshape(NODES_PER_SIDE, NODES_PER_SIDE) for a in (*nodes.T, forces[:, 0]))
    )
    figure.colorbar(mesh, label="Normal force")
    colors = ["tab:blue", "tab:red", "0.8"]
    for (name, mask), color in zip(contact_states.items(), colors, strict=True):
        right.scatter(*nodes[mask].T, s=14, color=color, label=name)
    right.quiver(*nodes[is_in_contact].T, *forces[is_in_contact, 1:].T)
    right.set(title="Friction forces")
    right.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(output_path, dpi=150)
    return forces, displacements


if __name__ == "__main__":
    main()
