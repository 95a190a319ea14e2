from . import datasets as datasets
from . import evaluation as evaluation
from . import manifold as manifold
from . import plot as plot
from ._io.persistence import load as load
from ._io.persistence import save as save
from .manifold.ssmr import SSMR as SSMR
from .pls.classifier import PLSClassifier as PLSClassifier
from .pls.kernel import KernelPLS as KernelPLS
from .pls.linear import PLSRegression as PLSRegression
from .pls.selection import KernelPLSCV as KernelPLSCV
from .pls.selection import PLSRegressionCV as PLSRegressionCV
from .vision.detect import detect_faces as detect_faces
from .vision.draw import draw_pose as draw_pose
from .vision.hog import PyramidHOG as PyramidHOG
from .vision.images import read_image as read_image
from .vision.pose import PoseEstimator as PoseEstimator
from .vision.result import PoseResult as PoseResult
from .vision.tracking import PoseTracker as PoseTracker

__version__: str
