"""Design-matrix operators, Hessians and other structured matrices."""
